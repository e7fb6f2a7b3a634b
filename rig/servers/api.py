"""HTTP to one server, and what servers reveal of themselves over it."""

import hashlib
import ipaddress
import os
import re
from contextlib import suppress
from typing import Any

import httpx
from pydantic_core import to_json

from rig.protocol.errors import BadInput
from rig.protocol.pins import Effective
from rig.protocol.profile import Profile
from rig.protocol.record import Json

ASK_SECONDS = 10
# The defaults that change what a request with only a temperature and a token cap gets.
_SAMPLING = ("top_k", "top_p", "min_p", "typical_p", "repeat_penalty", "presence_penalty", "frequency_penalty",
             "dry_multiplier", "xtc_probability", "mirostat", "samplers", "n_predict", "speculative.types")  # fmt: skip


def _is_loopback(url: str) -> bool:
    host = httpx.URL(url).host
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback or host == "0.0.0.0"
    return host == "localhost"


def api_key(profile: Profile) -> str | None:
    if not profile.api_key_env:
        return None
    key = os.environ.get(profile.api_key_env, "").strip()
    if not key or not (key.isascii() and key.isprintable()):
        raise BadInput(f"Profile '{profile.name}' takes its key from ${profile.api_key_env}. Set that to the key.")
    return key


class Api:
    def __init__(self, url: str, key: str | None = None) -> None:
        self.url, self._key, self.is_local = url, key, _is_loopback(url)
        self._chat = httpx.URL(f"{url}/chat/completions")
        self.http = httpx.AsyncClient(
            base_url=url.removesuffix("/v1"),
            headers={"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {}),
            timeout=httpx.Timeout(None, connect=ASK_SECONDS),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),  # servers drop idle connections at 5 s
            trust_env=not self.is_local,  # a proxy has no business with this box's own server
            verify=url.startswith("https"),  # loading certificates takes 20 ms
        )

    async def chat(self, body: Json, engine: str | None) -> httpx.Response:
        """The response, open and unread. The request is built here, as the client's merging of settings is slow."""
        headers = self.http.headers.copy()
        if engine == "llama.cpp":  # it says keep-alive and then hangs up, which could lose the next request
            headers["Connection"] = "close"
        return await self.http.send(
            httpx.Request("POST", self._chat, headers=headers, content=to_json(body)), stream=True
        )

    def redacted(self, text: str) -> str:
        """Servers quote a key that they reject."""
        return text.replace(self._key, "[key]") if self._key else text

    async def get(self, path: str, body: Json | None = None) -> httpx.Response | None:
        with suppress(httpx.HTTPError):
            return await self.http.request("POST" if body else "GET", path, json=body, timeout=ASK_SECONDS)
        return None

    async def json(self, path: str, body: Json | None = None) -> Any:
        """The answer, or None if the server has none."""
        response = await self.get(path, body)
        with suppress(ValueError):
            return response.json() if response and response.is_success else None
        return None

    async def metric(self, pattern: str) -> list[str]:
        response = await self.get("/metrics")
        return re.findall(pattern, response.text, re.MULTILINE) if response else []

    async def reveal(self, model: str | None) -> Effective:
        for ask in (self._as_llama_cpp, self._as_vllm):
            with suppress(TypeError, LookupError, ValueError, AttributeError):  # another kind of server
                return await ask(model)
        return Effective()

    async def _as_llama_cpp(self, _: str | None) -> Effective:
        props = await self.json("/props")
        settings, caps = props["default_generation_settings"], props.get("chat_template_caps")
        return Effective(
            engine="llama.cpp",
            # The build number before the commit depends on how the source was fetched.
            version=props.get("build_info", "").rpartition("-")[2] or None,
            model=os.path.basename(props.get("model_path", "")) or None,
            context=settings.get("n_ctx") or None,
            slots=props.get("total_slots"),
            template=template_hash(props.get("chat_template_tool_use") or props.get("chat_template")),
            template_has_tools=caps.get("supports_tools") if caps else None,
            default_sampling={key: value for key, value in settings.get("params", {}).items() if key in _SAMPLING},
        )

    async def _as_vllm(self, model: str | None) -> Effective:
        cards = (await self.json(f"{self.url}/models"))["data"]
        card = {card["id"]: card for card in cards if card["owned_by"] == "vllm"}[model or cards[0]["id"]]
        cache = dict(re.findall(r'(\w+)="([^"]*)"', "".join(await self.metric(r"^vllm:cache_config_info\{(.*)\}"))))
        return Effective(
            engine="vllm",
            version=(await self.json("/version") or {}).get("version"),
            model=os.path.basename(card.get("root") or "") or None,
            context=card.get("max_model_len"),
            kv_type=cache.get("cache_dtype"),
            prompt_cache={"True": True, "False": False}.get(cache.get("enable_prefix_caching", "")),
            template=template_hash((await self.json("/tokenizer_info") or {}).get("chat_template")),
        )

    async def busy_slots(self, engine: str | None) -> int | None:
        with suppress(TypeError, KeyError, ValueError):
            if engine == "llama.cpp":
                return sum(slot["is_processing"] for slot in await self.json("/slots"))
            if engine == "vllm" and (running := await self.metric(r"^vllm:num_requests_running\S* (\S+)")):
                return round(sum(map(float, running)))
        return None

    async def count_tokens(self, text: str, model: str | None, engine: str | None) -> int | None:
        path = "/extras/tokenize" if engine == "llama-cpp-python" else "/tokenize"
        body = {"content": text, "prompt": text, "input": text, "model": model, "add_special_tokens": False}
        with suppress(TypeError, KeyError):
            return len((await self.json(path, body))["tokens"])
        return None


def template_hash(template: object) -> str | None:
    return hashlib.sha256(template.encode()).hexdigest() if isinstance(template, str) and template else None
