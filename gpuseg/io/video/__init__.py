"""Video files, TIFF stacks and folders of frames."""
