"""Sequential designs that choose which scores to pay for. Each is a `Sampler`: ask it for cells, tell it the scores."""
