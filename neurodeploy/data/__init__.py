"""Users' data: files and folders, their preprocessing, and chunks of bounded size."""
