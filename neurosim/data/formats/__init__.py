"""The file formats of arrays, pictures, event recordings and whole data sets."""
