"""What ragged arrays need on a GPU. It is imported on first use."""
