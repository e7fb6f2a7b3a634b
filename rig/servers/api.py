"""HTTP to one server, and what servers reveal of themselves over it."""

import asyncio
import hashlib
import ipaddress
import os
import re
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import quote
from urllib.request import getproxies, proxy_bypass

import httpx
from pydantic_core import from_json, to_json
from socksio import SOCKSError

from rig.schema.errors import BadInput
from rig.schema.pins import ServerInfo
from rig.schema.profile import Profile
from rig.schema.record import Json
from rig.servers.backoff import OUTAGE_SECONDS
from rig.servers.bodies import MAX_DOCUMENT_BYTES, read_at_most
from rig.servers.redaction import Redactor

ASK_SECONDS = 10
NETWORK_ERRORS = (httpx.HTTPError, SOCKSError)  # httpx passes the second on as it is
# What is typed for a server that needs no key: a short word, a few characters, or one of these.
_PLACEHOLDER_KEY = re.compile(r"[a-z]{1,6}|.{1,4}|nothing|default|anything|whatever", re.IGNORECASE)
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


def _transport(url: str) -> tuple[httpx.AsyncHTTPTransport, str | None]:
    """With the variable that names its proxy, if it has one. A proxy has no business with this box's own server."""
    target = httpx.URL(url)
    proxies = {} if _is_loopback(url) or proxy_bypass(target.netloc.decode()) else getproxies()
    scheme = target.scheme if target.scheme in proxies else "all"
    proxy, variable = proxies.get(scheme), f"{scheme.upper()}_PROXY"
    try:
        transport = httpx.AsyncHTTPTransport(
            proxy=proxy and (proxy if "://" in proxy else f"http://{proxy}"),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=2),  # servers drop idle connections at 5 s
            verify=url.startswith("https"),  # loading certificates takes 20 ms
        )
    except (ValueError, httpx.InvalidURL):
        raise BadInput(
            f"{variable} names a proxy that is not http://, https://, socks5:// or socks5h://. Correct it, or add"
            f" {target.host} to NO_PROXY."
        ) from None
    return transport, proxy and variable


class Api:
    def __init__(self, url: str, key: str | None = None) -> None:
        self.url, self._key, self.is_local = url, key, _is_loopback(url)
        self._chat = httpx.URL(f"{url}/chat/completions")
        self.takes_parallel_calls = False  # as its template says; b8646 allows only one a turn unless it is asked
        self._redactor = Redactor(key) if key else None
        # How to reach one model's own pages, behind a server that loads its models on demand.
        self._prefix, self._selector = "", dict[str, str]()
        transport, self.proxy_variable = _transport(url)
        self.http = httpx.AsyncClient(
            base_url=url.removesuffix("/v1"),
            headers={"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {}),
            timeout=httpx.Timeout(None, connect=ASK_SECONDS),
            transport=transport,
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
        return self._redactor(text) if self._redactor else text

    def has_secret(self, asked: bytes = b"") -> bool:
        """A key like "none", or one that is a word of the prompt, is no secret: removing it would change an answer."""
        return self._key is not None and not _PLACEHOLDER_KEY.fullmatch(self._key) and self._key.encode() not in asked

    @property
    def swaps(self) -> bool:
        """Whether the server loads its models on demand. Asking for a model's page then loads it."""
        return bool(self._prefix or self._selector)

    async def find_route(self, model: str) -> None:
        """Points later questions at this model, if the server is llama-swap or llama-server in router mode."""
        if self.swaps:
            return
        if any(card.get("owned_by") == "llama-swap" for card in await self.models()):
            self._prefix = f"/upstream/{quote(model)}"
        elif isinstance(props := await self.json("/props"), dict) and props.get("role") == "router":
            self._selector = {"model": model}

    async def models(self) -> list[Json]:
        listing = await self.json(f"{self.url}/models")
        cards = listing.get("data") if isinstance(listing, dict) else None
        return [card for card in cards if isinstance(card, dict)] if isinstance(cards, list) else []

    async def get(
        self, path: str, body: Json | None = None, seconds: float = ASK_SECONDS, most_bytes: int = MAX_DOCUMENT_BYTES
    ) -> httpx.Response | None:
        """The response, read up to a limit. A path is the model's own page; a whole URL is asked as it is."""
        may_load = self.swaps and path.startswith("/")
        request = self.http.build_request(
            "POST" if body else "GET",
            self._prefix + path if may_load else path,
            params=self._selector if may_load and self._selector else None,
            json=body and body | self._selector,
        )
        with suppress(*NETWORK_ERRORS, TimeoutError):
            async with (
                asyncio.timeout(OUTAGE_SECONDS if may_load and path == "/props" else seconds),
                aclosing(await self.http.send(request, stream=True)) as response,
            ):
                content = await read_at_most(response, most_bytes)
            response.headers.pop("content-encoding", None)  # it has been decoded
            return httpx.Response(response.status_code, headers=response.headers, content=content)
        return None

    async def json(self, path: str, body: Json | None = None) -> Any:
        """The answer, or None if the server has none."""
        response = await self.get(path, body)
        with suppress(ValueError):
            return from_json(response.content) if response and response.is_success else None
        return None

    async def metric(self, pattern: str) -> list[str]:
        response = await self.get("/metrics")
        return re.findall(pattern, response.text, re.MULTILINE) if response else []

    async def reveal(self, model: str | None) -> ServerInfo:
        if model:
            await self.find_route(model)
        for ask in (self._as_llama_cpp, self._as_vllm):
            with suppress(TypeError, LookupError, ValueError, AttributeError):  # another kind of server
                found = await ask(model)
                texts = {key: self.redacted(text) for key, text in found if isinstance(text, str) and self.has_secret()}
                return found.model_copy(update={**texts, "swaps": self.swaps or None})
        return ServerInfo()

    async def _as_llama_cpp(self, _: str | None) -> ServerInfo:
        props = await self.json("/props")
        settings, caps = props["default_generation_settings"], props.get("chat_template_caps")
        self.takes_parallel_calls = bool(caps and caps.get("supports_parallel_tool_calls"))
        build, _, commit = props.get("build_info", "").rpartition("-")
        return ServerInfo(
            engine="llama.cpp",
            version=commit or None,
            # The number counts the commits that were fetched, so a shallow clone's is far too low.
            build=build if re.fullmatch(r"b[1-9]\d{3,}", build) else None,
            model=os.path.basename(props.get("model_path", "")) or None,
            context=settings.get("n_ctx") or None,
            slots=props.get("total_slots"),
            template=template_hash(props.get("chat_template_tool_use") or props.get("chat_template")),
            template_has_tools=caps.get("supports_tools") if caps else None,
            default_sampling={key: value for key, value in settings.get("params", {}).items() if key in _SAMPLING},
        )

    async def _as_vllm(self, model: str | None) -> ServerInfo:
        cards = (await self.json("/v1/models"))["data"] if self.swaps else await self.models()
        model = None if self.swaps else model  # behind llama-swap it has a name of its own
        card = {card["id"]: card for card in cards if card["owned_by"] == "vllm"}[model or cards[0]["id"]]
        cache = dict(re.findall(r'(\w+)="([^"]*)"', "".join(await self.metric(r"^vllm:cache_config_info\{(.*)\}"))))
        return ServerInfo(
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
