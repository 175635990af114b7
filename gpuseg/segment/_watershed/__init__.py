"""The watershed: a spanning forest of the pixels, rooted in markers or minima."""
