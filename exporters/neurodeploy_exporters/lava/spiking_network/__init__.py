"""The program in every Lava bundle. It runs on Python 3.10, and only `on_lava` needs Lava."""
