"""The quick way to solve many rows: their elimination, compiled as an arithmetic circuit."""
