"""The hosted services' own APIs: wire formats other than chat, batches, and LiteLLM for the rest."""

PLUGINS = {
    "wires": {
        "messages": "steelyard.hosted.messages:Messages",
        "responses": "steelyard.hosted.responses:Responses",
        "gemini": "steelyard.hosted.gemini:Gemini",
        "completions": "steelyard.hosted.completions:Completions",
    },
    "providers": {"litellm": "steelyard.hosted.litellm_provider:LiteLLMProvider"},
    "batchers": {"hosted": "steelyard.hosted.batches.gathering:HostedBatcher"},
}
