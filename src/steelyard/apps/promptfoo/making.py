"""`promptfoo/KIND/NAME`: the models that a config defines."""

from dataclasses import replace

from steelyard.apps.promptfoo.models import Echo, Script
from steelyard.models.config import HostedSettings
from steelyard.models.provider import Provider, ProviderSetup
from steelyard.records.errors import InputError


def make_provider(setup: ProviderSetup) -> Provider:
    options, (kind, _, name) = setup.config.options, setup.name.partition("/")
    if "environment" not in options:
        raise InputError(options.get("problem", "A promptfoo/ model comes only from a promptfoo config."))
    config = setup.config.model_copy(update={"model": setup.name})
    setup = replace(setup, name=name or kind, config=config, environment=options["environment"])
    if kind in ("echo", "file"):
        provider: Provider = Echo(setup) if kind == "echo" else Script(setup)
    else:
        from steelyard.apps.promptfoo.servers import App, Hosted  # aiohttp is slow to import

        provider = App(setup) if kind == "http" else Hosted(setup)
    provider.changes_unseen |= options["anew"]
    return provider


# Such a model stays in this process, with its keys.
vars(make_provider).update(settings_schema=HostedSettings, changes_unseen=True)
