"""Run model-written code with no network, a scratch folder and limits."""
