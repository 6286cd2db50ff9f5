"""A tiny model of each of Transformers' families, with as few equal sizes as it allows."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

SIZES = {"hidden_size": 16, "intermediate_size": 12, "num_hidden_layers": 2, "vocab_size": 40}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6, "pad_token_id": None}
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0}
YARN |= {"original_max_position_embeddings": 64}
LONG = {"max_position_embeddings": 256}
LLAMA3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 16.0, "low_freq_factor": 1.0}
LLAMA3 |= {"high_freq_factor": 1.0, "original_max_position_embeddings": 64}
EXPERTS = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 5}
LATENT = {"kv_lora_rank": 10, "qk_nope_head_dim": 8, "qk_rope_head_dim": 6, "v_head_dim": 5}
LATENT |= {"num_key_value_heads": 4, "first_k_dense_replace": 1, "moe_intermediate_size": 3}
LATENT |= {"n_routed_experts": 6, "num_experts_per_tok": 2, "n_group": 3, "topk_group": 2}
LATENT |= {"routed_scaling_factor": 1.5, "rms_norm_eps": 1e-2} | LONG
LINEAR = {"linear_key_head_dim": 3, "linear_value_head_dim": 5, "linear_conv_kernel_dim": 3}
LINEAR |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4}
LOCAL, GLOBAL = "sliding_attention", "full_attention"
PLAIN = {"attn_implementation": "eager", "experts_implementation": "eager"}
HYBRID = LINEAR | {"head_dim": 8, "layer_types": ["linear_attention", GLOBAL]}
TWO_ROPES = {
    LOCAL: {"rope_type": "default", "rope_theta": 50.0},
    GLOBAL: {"rope_type": "linear", "rope_theta": 900.0, "factor": 2.0},
}
GEMMA = {"query_pre_attn_scalar": 11, "sliding_window": 7}
LOCAL_EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2}

FAMILIES = {
    "mistral": {"sliding_window": 7},
    "mixtral": LOCAL_EXPERTS,
    "gemma": {},
    "gemma2": GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 5.0},
    "gemma3_text": GEMMA
    | {"num_hidden_layers": 4, "layer_types": [LOCAL, LOCAL, GLOBAL, LOCAL]}
    | {"rope_parameters": TWO_ROPES},
    "qwen2": {"rope_parameters": LLAMA3},
    "qwen3": {"rope_parameters": YARN, "tie_word_embeddings": True} | LONG,
    "qwen3_moe": EXPERTS,
    "qwen3_next": HYBRID | EXPERTS | {"shared_expert_intermediate_size": 7},
    "qwen3_5_text": HYBRID,
    "qwen3_5_moe_text": HYBRID | EXPERTS | {"shared_expert_intermediate_size": 5},
    "gpt2": {"n_inner": 12, "n_positions": 160},
    "gpt_oss": LOCAL_EXPERTS
    | {"sliding_window": 7, "rope_parameters": YARN | {"truncate": False}, "swiglu_limit": 2.0}
    | LONG,
    "llama4_text": LOCAL_EXPERTS
    | {"intermediate_size": 5, "intermediate_size_mlp": 12, "interleave_moe_layer_step": 2}
    | {"no_rope_layer_interval": 2, "attention_chunk_size": 9, "rope_parameters": LLAMA3},
    "deepseek_v2": LATENT | {"q_lora_rank": None, "topk_method": "group_limited_greedy"},
    "deepseek_v3": LATENT
    | {"q_lora_rank": 7, "rope_parameters": YARN | {"mscale": 1.2, "mscale_all_dim": 0.7}},
    "olmo3": {"sliding_window": 7, "layer_types": [LOCAL, GLOBAL], "attention_bias": True}
    | {"rope_parameters": TWO_ROPES | {GLOBAL: YARN}}
    | LONG,
}


def config_of(kind, **changes):
    return AutoConfig.for_model(kind, **(SIZES | FAMILIES[kind] | changes))


def stirred(model):
    """Every weight is random, and exact in bfloat16."""
    torch.manual_seed(0)
    for name, weights in model.state_dict().items():
        is_scale = weights.ndim == 1 and name.endswith("weight")
        centre = -3 if name.endswith("A_log") else is_scale and weights.mean()
        weights.copy_((torch.randn_like(weights) * 0.3 + centre).bfloat16())
    return model.eval()


def family_model(kind, **changes):
    config = config_of(kind, **changes)
    return stirred(AutoModelForCausalLM.from_config(config, **PLAIN))
