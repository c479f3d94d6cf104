"""The hosted services, one row for each prefix of a model's name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Service:
    """`url` may hold ${VARIABLES}, and is empty if each user has their own.

    `keys` and `url_variable` default to PREFIX_API_KEY and PREFIX_BASE_URL. `path` is added to an address that
    lacks one. `listed_as` is the service's name in the price list, if that is not the prefix.
    """

    url: str
    wire: str = "chat"
    keys: tuple[str, ...] = ()
    key_header: str = ""
    url_variable: str = ""
    path: str = ""
    listed_as: str = ""
    states_cost: bool = False
    is_local: bool = False


SERVICES = {
    "openai": Service("https://api.openai.com/v1"),
    "anthropic": Service("https://api.anthropic.com", "messages", key_header="x-api-key"),
    "gemini": Service(
        "https://generativelanguage.googleapis.com/v1beta",
        "gemini",
        keys=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        key_header="x-goog-api-key",
        listed_as="google",
    ),
    "azure": Service(
        "",
        keys=("AZURE_OPENAI_API_KEY",),
        key_header="api-key",
        url_variable="AZURE_OPENAI_ENDPOINT",
        path="/openai/v1",
    ),
    "bedrock": Service(
        "https://bedrock-mantle.${AWS_REGION}.api.aws/v1",
        keys=("AWS_BEARER_TOKEN_BEDROCK",),
        url_variable="AWS_BEDROCK_BASE_URL",
        listed_as="aws",
    ),
    "openrouter": Service("https://openrouter.ai/api/v1", states_cost=True),
    "deepseek": Service("https://api.deepseek.com"),
    "xai": Service("https://api.x.ai/v1", listed_as="x-ai", states_cost=True),
    "groq": Service("https://api.groq.com/openai/v1", path="/openai/v1"),
    "mistral": Service("https://api.mistral.ai/v1"),
    "together": Service("https://api.together.ai/v1"),
    "fireworks": Service("https://api.fireworks.ai/inference/v1"),
    "cerebras": Service("https://api.cerebras.ai/v1"),
    "ollama": Service("http://localhost:11434/v1", path="/v1", is_local=True),
}
# What people write for a prefix, or how the names of a service's models start.
OTHER_NAMES = {
    "openai": r"gpt|chatgpt|o\d|vllm|hosted_vllm|openai[-_]",
    "anthropic": "claude",
    "gemini": "google|vertex|gemini",
    "xai": r"grok|x[-.]ai",
    "bedrock": "aws|amazon",
    "hf": "hugging|transformers",
}
