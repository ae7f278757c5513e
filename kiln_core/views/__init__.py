"""One model of blocks, drawn as HTML or as text."""
