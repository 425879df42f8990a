"""Reads TFLite files. They need the extra `tflite`."""
