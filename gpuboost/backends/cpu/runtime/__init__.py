"""What the loops are written with: compiling, a thread pool, call graphs and vectors."""
