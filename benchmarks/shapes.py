"""The benchmark's models and batches."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    embed: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    mlp: int
    vocab: int
    batch: int
    length: int
    experts: int = 0
    experts_per_token: int = 0

    @property
    def tokens(self) -> int:
        return self.batch * self.length

    def weft_arguments(self, dtype: str | None = "float32") -> list[str]:
        """None leaves Weft its default."""
        keys = {
            "decoder_block": "llama2",
            "dataset_type": "synthetic",
            "dtype": dtype,
            "enable_dropout": False,
            "enable_checkpointing": False,
            "base_emb_dim": self.embed,
            "base_num_decoder_layers": self.layers,
            "base_num_query_heads": self.heads,
            "base_num_kv_heads": self.kv_heads,
            "head_dim": self.head_dim,
            "base_mlp_dim": self.mlp,
            "vocab_size": self.vocab,
            "per_device_batch_size": self.batch,
            "max_target_length": self.length,
        }
        if self.experts:
            keys["decoder_block"] = "mixtral"
            keys["num_experts"] = self.experts
            keys["num_experts_per_tok"] = self.experts_per_token
        return [f"{key}={value}" for key, value in keys.items() if value is not None]


SHAPES = {
    "tiny": Shape(256, 4, 4, 4, 64, 768, 8192, 8, 256),
    "small": Shape(512, 6, 8, 4, 64, 1536, 32000, 2, 1024),
    "long": Shape(256, 4, 4, 2, 64, 768, 8192, 1, 8192),
    "wide": Shape(2048, 2, 16, 4, 128, 5632, 8192, 1, 1024),
    "moe": Shape(512, 4, 8, 4, 64, 768, 8192, 2, 1024, experts=8, experts_per_token=2),
}
# Those that fill a GPU, and those that stand in for them in a rehearsal.
ALL_SHAPES = SHAPES | {
    "1b": Shape(2048, 16, 32, 8, 64, 8192, 32000, 8, 2048),
    "moe-1b": Shape(2048, 4, 16, 4, 128, 768, 32000, 8, 2048, experts=64, experts_per_token=8),
    "mini": Shape(64, 2, 4, 2, 16, 128, 512, 2, 64),
    "mini-moe": Shape(64, 2, 4, 2, 16, 64, 512, 2, 64, experts=8, experts_per_token=2),
}
