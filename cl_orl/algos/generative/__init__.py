"""What the generative policies share. Time runs from the data, t = 0, to the noise, t = 1."""
