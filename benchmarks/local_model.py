"""The time and memory that the default local model takes, measured on random weights in its shape.

    python benchmarks/local_model.py [--layers 36] [--quantize Q4K] [--prompt-tokens 200]

It needs 11 GB in the temporary folder. Fewer layers make it quick, and are enough to compare quantizations.
"""

import argparse
import json
import math
import os
import random
import shutil
import struct
import tempfile
from dataclasses import replace
from pathlib import Path

import anyio
import psutil
import tomli_w
from huggingface_hub import hf_hub_download

from agenthost.hookspecs import Message, Request, Text
from agenthost.host import open_host

TOKENIZER = "HuggingFaceTB/SmolLM2-360M-Instruct"
LAYERS, VOCABULARY, HIDDEN, INTERMEDIATE = 36, 151936, 2560, 9728  # of Qwen3-4B
REPLY_TOKENS = 16
LAYER = {
    "self_attn.q_proj": [4096, HIDDEN],
    "self_attn.o_proj": [HIDDEN, 4096],
    "mlp.down_proj": [HIDDEN, INTERMEDIATE],
    **{f"self_attn.{name}_proj": [1024, HIDDEN] for name in "kv"},
    **{f"self_attn.{name}_norm": [128] for name in "qk"},
    **{f"mlp.{name}_proj": [INTERMEDIATE, HIDDEN] for name in ("gate", "up")},
    **{f"{name}_layernorm": [HIDDEN] for name in ("input", "post_attention")},
}


def write_model(folder: Path, layers: int) -> None:
    folder.mkdir()
    shutil.copy(hf_hub_download(TOKENIZER, "tokenizer_config.json"), folder / "tokenizer_config.json")
    vocabulary = max(50000, VOCABULARY * layers // LAYERS)
    tokenizer = json.loads(Path(hf_hub_download(TOKENIZER, "tokenizer.json")).read_bytes())
    known = tokenizer["model"]["vocab"]
    known |= {f"unused{token}": token for token in range(len(known), vocabulary)}  # random weights pick any token
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    config = {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "vocab_size": vocabulary,
        "hidden_size": HIDDEN,
        "intermediate_size": INTERMEDIATE,
        "head_dim": 128,
        "num_hidden_layers": layers,
        "max_window_layers": layers,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "hidden_act": "silu",
        "max_position_embeddings": 262144,
        "rms_norm_eps": 1e-6,
        "rope_theta": 5000000,
        "use_sliding_window": False,
        "tie_word_embeddings": True,
    }
    (folder / "config.json").write_text(json.dumps(config))
    shapes = {"embed_tokens": [vocabulary, HIDDEN], "norm": [HIDDEN]}
    shapes |= {f"layers.{layer}.{name}": shape for layer in range(layers) for name, shape in LAYER.items()}
    header, size = {}, 0
    for name, shape in shapes.items():
        start, size = size, size + 2 * math.prod(shape)
        header[f"model.{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": [start, size]}
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    generator = random.Random(0)
    noise = b"".join(struct.pack("<f", generator.gauss(0, 0.02))[2:] for _ in range(500009))
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(encoded)) + encoded)
        for start in range(0, size, len(noise)):
            file.write(noise[: size - start])


class Meter:
    """Watches the model's process, and stands in for the stream of its reply."""

    def __init__(self) -> None:
        self.peak = self.first_token = 0.0

    def seconds(self) -> float:
        return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())

    def gibibytes(self) -> float:
        """Without mapped files, which the system can drop."""
        memories = [child.memory_info() for child in psutil.Process().children()]
        return sum(memory.rss - getattr(memory, "shared", 0) for memory in memories) / 2**30

    async def watch(self) -> None:
        while True:
            self.peak = max(self.peak, self.gibibytes())
            await anyio.sleep(0.1)

    def sent(self) -> None: ...

    def reasoning(self, delta: str) -> None: ...

    def discard(self, reason: str) -> None: ...

    def text(self, delta: str) -> None:
        self.first_token = self.first_token or self.seconds()


async def measure(config: Path, title: str, prompt_tokens: int) -> None:
    meter = Meter()
    async with open_host(config) as host, anyio.create_task_group() as tasks:
        tasks.start_soon(meter.watch)
        async with host.hook.provide_model(spec=replace(host.providers["local"], model="./model"), host=host) as model:
            start = meter.seconds()
            print(f"{title}: {start:.1f} CPU seconds, {meter.peak:.1f} GiB at most, then {meter.gibibytes():.1f} GiB")
            if prompt_tokens:
                prompt = Message("user", (Text(" apple" * prompt_tokens),))
                request = Request("", [prompt], (), REPLY_TOKENS, {"const": "pear plum " * REPLY_TOKENS})
                usage = (await model.reply(request, meter)).usage
                reading = usage.input_tokens / (meter.first_token - start)
                writing = (usage.output_tokens - 1) / (meter.seconds() - meter.first_token)
                print(f"tokens per CPU second: {reading:.1f} read, {writing:.1f} written; {meter.peak:.1f} GiB at most")
            tasks.cancel_scope.cancel()


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=LAYERS)
    parser.add_argument("--quantize", default="Q4K")
    parser.add_argument("--prompt-tokens", type=int, default=200)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ |= {"AGENTHOST_HOME": str(folder / "state"), "RAYON_NUM_THREADS": "1"}
        write_model(folder / "model", args.layers)
        config = folder / "agent.toml"
        config.write_text(tomli_w.dumps({"providers": {"local": {"options": {"quantize": args.quantize}}}}))
        await measure(config, "first load", 0)
        print(f"the copy: {sum(file.stat().st_size for file in folder.glob('**/*.uqff')) / 1e9:.1f} GB")
        await measure(config, "later load", args.prompt_tokens)


if __name__ == "__main__":
    anyio.run(main)
