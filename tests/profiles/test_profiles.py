import pytest

from rig.profiles.loading import available, load_profile
from rig.schema.errors import BadInput
from rig.servers.engines import engine_for


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "profiles").mkdir()

    def write_and_load(text, name="mine"):
        (tmp_path / "profiles" / f"{name}.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_profile(name)

    return write_and_load


@pytest.mark.parametrize("name", available())
def test_each_shipped_profile_suits_its_engine_and_says_if_it_has_been_run(name):
    profile = load_profile(name)
    assert engine_for(profile).name == profile.engine
    assert "Has been run" in profile.description or "Not yet run" in profile.description


def test_a_sibling_changes_only_what_it_names(load):
    parent, child = load_profile("qwen122b-q4"), load('extends = "qwen122b-q4"\nquant = "q8_0"\nagent.top_k = 20')
    assert child.settings() == parent.settings() | {
        "quant": "Q8_0",
        "agent": parent.settings()["agent"] | {"top_k": 20},
    }


def test_a_profile_can_shadow_and_extend_a_built_in_one(load):
    mine = load('extends = "smoke"\ncontext = 4096\nweights = "../w.gguf"', "smoke")
    assert (mine.context, mine.quant) == (4096, "Q8_0")
    assert mine.template.endswith("/profiles/smoke.jinja") and not mine.template.startswith(
        mine.weights.removesuffix("w.gguf")
    )


def test_a_file_as_people_save_and_type_it_is_the_same_profile(load, monkeypatch):
    monkeypatch.setenv("HOME", "/home/zoë b")
    clean = load(
        'weights = "/home/zoë b/m.gguf"\ncontext = 32768\nkv_type = "q8_0"\nquant = "Q4_K_M"\nrun.tasks = ["1", "2"]'
    )
    typed = (
        '\ufeffweights = "~/m.gguf"\r\ncontext = "32K"\r\nkv_type = "Q8_0"\r\nquant = "q4_k_m "\r\nrun.tasks = "1,'
        ' 2"\r\n'
    )
    assert load(typed) == clean


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("contxt = 1", "unknown key 'contxt'. Did you mean 'context'?"),
        ("[agent]\ntemprature = 1", "unknown key 'agent.temprature'. Did you mean 'temperature'?"),
        ("[agent]\ncontext = 1", "'context' belongs at the top of the file"),
        ("temperature = 1", "'temperature' belongs under [agent]"),
        ("context = 32k", "line 1"),
        ("context = true", "context: "),
        ("context = 0", "context: Input should be greater than 0"),
        ("gpu_layers = 'most'", 'or "all"'),
        ("model = \u201cm\u201d", "curly quotes"),
        ("```toml\ncontext = 1\n```", "Remove the ``` lines"),
        ('model = "m"'.encode("utf-16"), "Save it as UTF-8"),
        ("x = " + "[" * 5000, "nested too deeply"),
        (b"#" * 2**21, "larger than the limit"),
        ('extends = "mine"', "does not exist"),
        ('extends = "./mine.toml"', "goes in a circle"),
        ('engine = "llamacpp"', "Did you mean 'llama.cpp'?"),
        ('model = "m"', "set `context`"),
        ("context = 1\nkv_type = 'q8_0'\nflash_attention = false", "needs flash attention"),
        ("context = 1\ntool_parser = 'hermes'", "cannot honour `tool_parser`"),
        ("context = 1\nargs = ['--host=0.0.0.0']", "remove --host from `args`"),
        ("context = 1\nargs = ['-lm', 'none']", "remove -lm from `args`, and set `mmap`"),
        ("context = 1\nargs = ['--load_mode', 'dio']", "Set mmap = false"),
        ("context = 1\nargs = ['--no-jinja']", "set `template`"),
        ("context = 1\nargs = ['--chat-template', 'chatml']", "with `template`"),
        ("context = 1\nargs = ['--fit', 'on']", "Set `context` and `gpu_layers`"),
        ("context = 1\nargs = ['-dev', 'CUDA1']", "set `devices`"),
        ("context = 1\nargs = ['-sm', 'tensor']", "set `tensor_parallel`"),
        ("context = 1\ntensor_parallel = 2\nargs = ['-sm', 'row']", "contradicts `tensor_parallel`"),
        ("context = 1\nargs = ['--log-jsonl']", "reads the server's settings from its log"),
        ("context = 1\nargs = ['--no-cache-prompt']", "set `prompt_cache`"),
        ("context = 1\nargs = ['--connect']", "opens the server"),
        ("context = 1\nreasoning_parser = 'deepseek'\nargs = ['--reasoning-format', 'none']", "contradicts"),
        ("engine = 'vllm'\ncontext = 1\nargs = ['--max_model_len=2']", "set `context`"),
        ("engine = 'vllm'\ncontext = 1\nargs = ['--tensor-parallel', 2]", "set `tensor_parallel`"),
        ("engine = 'vllm'\ncontext = 1\nargs = ['--speculative-config.method', 'mtp']", "set `speculation`"),
        ("context = 1\nargs = ['--spec-default']", 'Set speculation = "ngram-mod"'),
        ("context = 256\nslots = 2\nargs = ['-c', 256]", "set `context`"),
        ("context = 1\nagent.max_tokens = 9\nargs = ['-n', 9]", "remove -n"),
        ("context = 1\ndevices = [1]\nargs = ['-dev', 'CUDA1']", "set `devices`"),
        ("env.REDIS_PASS = 'SECRET'", "no key or token"),
        ("env.LLAMA_API_KEY = 918273", "no key or token"),
        ("env.HF_TOKEN_2 = 'x'", "no key or token"),
        ("env.AUTHORIZATION = 'x'", "no key or token"),
        ("env.OTEL_EXPORTER_OTLP_HEADERS = 'Authorization=Basic eA'", "no key or token"),
        ("env.MIRROR = 'https://x@127.0.0.1'", "no key or token"),
        ("kv_type = 'q8_0/q4_0/f16'", 'like "q8_0/q4_0"'),
        ("args = ['-hft', 'SECRET']", "no key or token"),
        ("args = ['--hf_token=SECRET']", "no key or token"),
        ("args = ['--rpc', 'http://me:SECRET@host']", "no key or token"),
        ("env.GITHUB_TOKEN = 'SECRET'", "no key or token"),
        ("env.MINE = 'hf_SECRETSECRETSECRETSECRET'", "no key or token"),
        ("context = 1\nargs = ['-ub 512']", "an item of its own"),
        ("engine = 'vllm'\ncontext = 1\nmmap = false", "cannot honour `mmap`"),
        ("engine = 'vllm'\ncontext = 1\nkv_type = 'q8_0'", "has no kv_type 'q8_0'"),
        ("engine = 'llama-cpp-python'\ncontext = 1\nslots = 2", "cannot honour `slots`"),
        ("engine = 'llama-cpp-python'\ncontext = 1\nagent.thinking = false", "cannot honour `agent.thinking`"),
        ("engine = 'endpoint'\nurl = 'localhost:8080'", "write it like http://"),
        ("engine = 'endpoint'\nurl = 'http://me:SECRET@localhost/v1'", "use api_key_env"),
        ("engine = 'endpoint'\napi_key_env = 'sk-SECRET'", "never the key itself"),
        ("engine = 'endpoint'\napi_key = 'SECRET'", "Did you mean 'api_key_env'?"),
        ("args = ['--api-key', 'SECRET']", "no key or token"),
        ("env.HF_TOKEN = 'SECRET'", "no key or token"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_profile_names_the_cause_and_no_secret(load, text, says):
    with pytest.raises(BadInput) as error:
        engine_for(load(text))
    assert says in str(error.value) and "mine" in str(error.value) and "SECRET" not in str(error.value)


def test_arguments_that_make_no_key_untrue_are_kept(load):
    args = "-sm row -lm mlock --fit off --jinja --top-k 20 --metrics --n_cpu_moe 4 --max-num-batched-tokens 8"
    env = "env = {TOKENIZERS_PARALLELISM = 'false', VLLM_QUANT_PER_TOKEN = 1}"
    assert engine_for(load(f"context = 1\nmmap = false\nargs = {args.split()}\n{env}")).profile.args == (*args.split(),)


@pytest.mark.parametrize(
    ("keys", "args"),
    [
        ("gpu_layers = 0", "--device none -ngl 0"),
        ("slots = 2\nkv_type = 'q8_0/q4_0'", "-c 512 -np 2 -ctk q8_0 -ctv q4_0 -fa on -ngl 99 --spec-type none"),
        ("agent.temperature = 0.7\nmmap = false", "--temp 0.70 --no-mmap -dio"),
        ("speculation = 'draft-mtp,ngram-mod'", "--spec-default"),
        ("engine = 'vllm'\ntool_parser = 'hermes'\ntensor_parallel = 2", "--tensor-parallel 2 --max-model-len 256"),
        ("env.DOCKER_HOST = 'ssh://me@box'", "--override-kv tokenizer.ggml.add_bos_token=bool:false"),
    ],
)
def test_a_flag_that_agrees_with_its_key_is_accepted(load, keys, args):
    assert engine_for(load(f"context = 256\n{keys}\nargs = {args.split()}")).profile.args == (*args.split(),)


def test_being_resumed_is_never_stored(load):
    profile = load("context = 256")
    assert profile.resumed().model_dump_json() == profile.model_dump_json() and not profile.is_resumed


def test_the_list_survives_a_broken_profile_and_doctor_says_what_is_missing(rig):
    rig.write("profiles/broken.toml", "contxt = 1")
    listed = rig("profiles").out
    assert "qwen122b-q4" in listed and "unknown key 'contxt'" in listed
    rig.env.pop("RIG_VLLM_PYTHON", None)
    surveyed = rig("doctor").out
    assert "RIG_VLLM_PYTHON" in surveyed and "tau2-1.0.1" in surveyed
