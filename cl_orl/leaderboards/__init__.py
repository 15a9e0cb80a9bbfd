"""The suite's tracks, the baselines' stored scores, and a strategy's place among them."""
