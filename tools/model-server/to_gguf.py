"""Convert SmolLM2-135M-Instruct to GGUF without torch: to_gguf.py OUT."""

import json
import struct
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SOURCE = Path(snapshot_download(MODEL, allow_patterns=["*.json", "model.safetensors"]))


def load(name: str) -> Any:
    return json.loads((SOURCE / name).read_text())


config, tokenizer = load("config.json"), load("tokenizer.json")
heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_name(MODEL)
writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
writer.add_block_count(config["num_hidden_layers"])
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(heads)
writer.add_head_count_kv(kv_heads)
writer.add_rope_freq_base(config["rope_theta"])
writer.add_rope_dimension_count(config["hidden_size"] // heads)
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

vocabulary = sorted(tokenizer["model"]["vocab"], key=tokenizer["model"]["vocab"].get)
special = {token["id"] for token in tokenizer["added_tokens"]}
kinds = gguf.TokenType
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(vocabulary)
writer.add_token_types([kinds.CONTROL if i in special else kinds.NORMAL for i in range(len(vocabulary))])
writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
writer.add_bos_token_id(config["bos_token_id"])
writer.add_eos_token_id(config["eos_token_id"])
writer.add_add_bos_token(False)
writer.add_chat_template(load("tokenizer_config.json")["chat_template"])

raw = (SOURCE / "model.safetensors").read_bytes()
body = 8 + struct.unpack("<Q", raw[:8])[0]
names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
for name, entry in json.loads(raw[8:body]).items():
    if name == "__metadata__":
        continue
    if entry["dtype"] != "BF16":
        raise SystemExit(f"{name}: expected BF16, found {entry['dtype']}")
    start, end = (body + offset for offset in entry["data_offsets"])
    bits = np.frombuffer(raw[start:end], "<u2").astype("<u4") << 16
    tensor = bits.view("<f4").reshape(entry["shape"])
    # The source splits rotary pairs in halves; GGUF interleaves them.
    if count := {"q_proj": heads, "k_proj": kv_heads}.get(name.split(".")[-2]):
        tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
    writer.add_tensor(
        names.get_name(name, try_suffixes=(".weight",)),
        tensor.astype("<f2") if tensor.ndim == 2 else tensor,
    )
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
