"""The exact splitter, which grows CART subtrees by sorting their rows, and finishes the trees."""
