"""GrabCut."""
