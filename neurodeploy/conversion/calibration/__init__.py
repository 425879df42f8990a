"""What the source model does on its samples."""
