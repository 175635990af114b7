"""Objects on a ground: found by a threshold, and split where they narrow."""
