"""Each catalogue encoder against its publisher's way of loading it, with random weights."""

from dataclasses import replace

import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file
from timm.layers import SwiGLUPacked
from torch.nn import functional

from reconmil_core.base.catalogue import CATALOGUE
from reconmil_core.encoders.encode import load_encoder
from reconmil_core.encoders.networks import build_empty
from reconmil_core.encoders.onnx_runtime import OnnxRuntime
from tests.encoders.references import (
    BICUBIC,
    BILINEAR,
    IMAGENET,
    assert_close,
    features_of,
    on_torch,
    plain_input,
    some_patches,
)

HALF = (0.5, 0.5)
CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
OPTIMUS = (0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)
LUNIT = (0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464)
SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU, "init_values": 1e-5}
GIANT = {"img_size": 224, "embed_dim": 1536, "num_heads": 24, "mlp_ratio": 5.33334}

# name: timm's architecture, its arguments, and the arguments of `plain_input`
PUBLISHED = {
    "uni": ("vit_large_patch16_224", {"init_values": 1e-5}, [IMAGENET]),
    "uni2-h": (
        "vit_giant_patch14_224",
        SWIGLU | GIANT | {"depth": 24, "no_embed_class": True, "reg_tokens": 8},
        [IMAGENET],
    ),
    "virchow2": (
        "vit_huge_patch14_224",
        SWIGLU | {"reg_tokens": 4, "mlp_ratio": 5.3375, "global_pool": ""},
        [IMAGENET, BICUBIC],
    ),
    "h-optimus-0": (
        "vit_giant_patch14_reg4_dinov2",
        {"img_size": 224, "init_values": 1e-5, "global_pool": "token"},
        [OPTIMUS],
    ),
    "prov-gigapath": (
        "vit_giant_patch14_dinov2",
        GIANT | {"patch_size": 16, "depth": 40},
        [IMAGENET, BICUBIC, 256],
    ),
    "lunit-vits8": ("vit_small_patch8_224", {}, [LUNIT, BICUBIC, 248]),
    "lunit-vits16": ("vit_small_patch16_224", {}, [LUNIT, BICUBIC, 248]),
    "kaiko-vits16": ("vit_small_patch16_224", {}, [HALF]),
    "kaiko-vitb16": ("vit_base_patch16_224", {}, [HALF]),
    "kaiko-vitl14": ("vit_large_patch14_reg4_dinov2", {"img_size": 518}, [HALF]),
}
PATCH = some_patches(1)


def published_model(name, **changes):
    architecture, arguments, _ = PUBLISHED[name]
    arguments = arguments | changes
    return timm.create_model(architecture, num_classes=0, dynamic_img_size=True, **arguments).eval()


def randomised(model):
    """Layer scales start near zero, where they would hide a wrong block."""
    model.to_empty(device="cpu")
    for name, weights in model.named_parameters():
        is_gain = weights.ndim == 1 and not name.endswith("bias")
        weights.uniform_(*((0.5, 1.5) if is_gain else (-0.05, 0.05)))
    return model


def publish(hub, name):
    folder = hub.root / CATALOGUE[name].recipe.source
    folder.mkdir(parents=True)
    return folder


def shorten(monkeypatch, name):
    entry = CATALOGUE[name]
    monkeypatch.setitem(CATALOGUE, name, replace(entry, arguments={**entry.arguments, "depth": 1}))


def assert_both_runtimes_give(name, plain):
    recipe = CATALOGUE[name].recipe
    encoders = load_encoder(recipe, "cpu"), on_torch(recipe)
    assert isinstance(encoders[0], OnnxRuntime)
    assert plain.shape == (1, recipe.width)
    assert_close(features_of(encoders[0], PATCH), plain, 1e-4)
    assert_close(features_of(encoders[1], PATCH), plain, 5e-3)  # its resize rounds differently


def shapes(model):
    return {key: weights.shape for key, weights in model.state_dict().items()}


def test_every_entry_has_a_test():
    others = {"resnet50", "plip", "conch-v1.5", "phikon-v2", "midnight"}
    assert set(CATALOGUE) == set(PUBLISHED) | others


@pytest.mark.parametrize("name", [*PUBLISHED, "conch-v1.5"])
def test_full_size_layout(name):
    ours = build_empty(CATALOGUE[name])
    millions = sum(weights.numel() for weights in ours.parameters()) / 1e6
    assert millions == pytest.approx(CATALOGUE[name].million_parameters, abs=1.5)
    if name in PUBLISHED:
        with torch.device("meta"):
            assert shapes(ours) == shapes(published_model(name))


@pytest.mark.parametrize("name", PUBLISHED)
def test_timm_encoders(hub, monkeypatch, name):
    shorten(monkeypatch, name)
    with torch.device("meta"):
        model = published_model(name, depth=1)
    state = randomised(model).state_dict()
    if name.startswith(("uni", "h-optimus", "prov")):
        torch.save(state, publish(hub, name) / "pytorch_model.bin")
    else:
        save_file(state, publish(hub, name) / "model.safetensors")
    plain = model(plain_input(PATCH, *PUBLISHED[name][2]))
    if name == "virchow2":
        plain = torch.cat([plain[:, 0], plain[:, 5:].mean(dim=1)], dim=1)
    assert_both_runtimes_give(name, plain)


def test_plip(hub):
    config = transformers.CLIPConfig(
        text_config={"num_hidden_layers": 1, "vocab_size": 8},
        vision_config={"num_hidden_layers": 1},
    )
    model, folder = transformers.CLIPModel(config).eval(), publish(hub, "plip")
    config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    pooled = model.vision_model(plain_input(PATCH, CLIP)).pooler_output
    assert_both_runtimes_give("plip", model.visual_projection(pooled))


def test_phikon_v2(hub):
    config = transformers.Dinov2Config(
        hidden_size=1024, num_attention_heads=16, num_hidden_layers=1, patch_size=16
    )
    model = transformers.Dinov2Model(config).eval()
    model.save_pretrained(publish(hub, "phikon-v2"))
    assert_both_runtimes_give("phikon-v2", model(plain_input(PATCH)).last_hidden_state[:, 0])


def test_midnight(hub):
    config = transformers.Dinov2Config(
        hidden_size=1536,
        num_attention_heads=24,
        num_hidden_layers=1,
        image_size=518,
        use_swiglu_ffn=True,
    )
    model = transformers.Dinov2Model(config).eval()
    model.save_pretrained(publish(hub, "midnight"))
    tokens = model(plain_input(PATCH, HALF)).last_hidden_state
    assert_both_runtimes_give("midnight", torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], dim=1))


@pytest.mark.parametrize("stored_px", [224, 448])
def test_conch(hub, monkeypatch, stored_px):
    shorten(monkeypatch, "conch-v1.5")
    with torch.device("meta"):
        trunk = timm.create_model(
            "vit_large_patch16_224", depth=1, init_values=1.0, num_classes=0, img_size=stored_px
        )
    state = randomised(trunk).state_dict(prefix="trunk.")
    trunk.pos_embed *= 20
    head_shapes = {"query": (1, 768), "to_q.weight": (768, 768), "to_kv.weight": (1536, 1024)}
    head_shapes |= {"to_out.weight": (768, 768), "ln_q.weight": (768,), "ln_q.bias": (768,)}
    head_shapes |= {"ln_k.weight": (1024,), "ln_k.bias": (1024,)}
    head = {key: 0.2 * torch.randn(shape) for key, shape in head_shapes.items()}
    last = {"weight": torch.randn(768), "bias": torch.randn(768)}
    state |= {f"attn_pool_contrast.{key}": weights for key, weights in head.items()}
    state |= {f"ln_contrast.{key}": weights for key, weights in last.items()}
    torch.save(state, publish(hub, "conch-v1.5") / "pytorch_model_vision.bin")

    grid = trunk.pos_embed[0, 1:].T.reshape(1, 1024, stored_px // 16, stored_px // 16)
    grid = functional.interpolate(grid, (14, 14), mode="bilinear")
    grid = functional.interpolate(grid, scale_factor=28.1 / 14, mode="bicubic")
    patches = trunk.patch_embed.proj(plain_input(PATCH, IMAGENET, BILINEAR, 448, 448)) + grid
    tokens = torch.cat([trunk.cls_token + trunk.pos_embed[:, :1], patches.flatten(2).mT], dim=1)
    tokens = trunk.norm(trunk.blocks(tokens))[0]
    tokens = functional.layer_norm(tokens, [1024], head["ln_k.weight"], head["ln_k.bias"])
    query = functional.layer_norm(head["query"], [768], head["ln_q.weight"], head["ln_q.bias"])
    query = (query @ head["to_q.weight"].T).view(8, 96)
    keys, values = (part.view(785, 8, 96) for part in (tokens @ head["to_kv.weight"].T).chunk(2, 1))
    attention = (torch.einsum("he,the->ht", query, keys) / 96**0.5).softmax(dim=1)
    pooled = torch.einsum("ht,the->he", attention, values).reshape(1, 768)
    plain = functional.layer_norm(pooled @ head["to_out.weight"].T, [768], **last)
    assert_both_runtimes_give("conch-v1.5", plain)
