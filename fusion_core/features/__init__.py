"""Grey images in, feature vectors out. Everything here but `directions` and `extraction` needs OpenCV."""
