"""What runs store and read again: label files, shards, output folders, and the listing of their images."""
