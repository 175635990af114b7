"""Images in, label maps out."""
