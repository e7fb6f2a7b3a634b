"""A server that is already running."""

from rig.schema.pins import ServerInfo
from rig.schema.profile import Profile
from rig.servers.api import api_key
from rig.servers.engines.base import Engine


class Endpoint(Engine):
    name = "endpoint"
    # The last six are claims: checked where the server reveals them, and unverified elsewhere.
    honours = ("url", "model", "api_key_env", "quant", "context", "slots", "kv_type", "flash_attention", "gpu_layers")

    def __init__(self, profile: Profile) -> None:
        super().__init__(profile)
        if not profile.url or not profile.model:
            self.refuse('an endpoint needs `url` and `model`, like url = "http://127.0.0.1:8080/v1"')
        api_key(profile)

    def expected(self) -> ServerInfo:
        return ServerInfo(context=self.profile.context, slots=self.profile.settings().get("slots"))
