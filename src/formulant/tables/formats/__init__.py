"""One reader per file format, which finds the header and yields raw columns in batches."""
