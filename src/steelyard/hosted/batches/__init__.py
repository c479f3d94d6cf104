"""`run --batch`: calls at half price, through OpenAI's and Anthropic's batch APIs."""
