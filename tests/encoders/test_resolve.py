import json
import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file

from reconmil_core.base.catalogue import CATALOGUE, recipe_for_peer
from reconmil_core.base.errors import EncoderError
from reconmil_core.base.recipe import EncoderRecipe
from reconmil_core.encoders.encode import load_encoder
from reconmil_core.encoders.onnx_runtime import OnnxRuntime
from reconmil_core.encoders.resolve import resolve_recipe
from tests.encoders.references import (
    BICUBIC,
    IMAGENET,
    assert_close,
    features_of,
    least_centred_cosine,
    on_torch,
    plain_input,
    some_patches,
)

TINY = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
TINY_VIT = TINY | {"num_attention_heads": 2, "image_size": 64, "patch_size": 16}
TINY_CONVNEXT = {"num_stages": 1, "hidden_sizes": [32], "depths": [1]}


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("ResNet-50", "resnet50"),
        (" timm/resnet50.tv_in1k", "resnet50"),
        ("conch_v1.5", "conch-v1.5"),
        ("hf-hub:MahmoodLab/uni", "uni"),
        ("UNI2-h", "uni2-h"),
    ],
)
def test_names_as_people_type_them(typed, name):
    assert resolve_recipe(typed) == CATALOGUE[name].recipe


@pytest.mark.parametrize("typed", ["", "resnet", "./no/folder", "a/b/c", "a/b--c", "a/.."])
def test_anything_else_lists_the_names(typed):
    with pytest.raises(EncoderError, match=r"resnet50, plip"):
        resolve_recipe(typed)


@pytest.mark.parametrize(
    ("recorded", "width", "name"),
    [
        ("resnet50_trunc", 1024, "resnet50"),
        ("resnet50", 2048, None),
        ("uni_v2", 1536, "uni2-h"),
        ("hoptimus0", 1536, "h-optimus-0"),
        ("conch_v15", 768, "conch-v1.5"),
        ("conch1_5", 768, "conch-v1.5"),
        ("conch_v1", 512, None),
        ("virchow2", 2560, "virchow2"),
        ("virchow2", 1280, None),  # STAMP keeps the class token alone
        ("midnight12k", 1536, None),
        ("kaiko-vitb16", 768, "kaiko-vitb16"),
    ],
)
def test_peers_names(recorded, width, name):
    assert getattr(recipe_for_peer(recorded, width), "name", None) == name


def test_catalogue_recipes_survive_a_file_and_are_all_different():
    recipes = [entry.recipe for entry in CATALOGUE.values()]
    assert msgspec.json.decode(msgspec.json.encode(recipes), type=list[EncoderRecipe]) == recipes
    assert len({recipe.feature_space() for recipe in recipes}) == len(recipes)


def test_real_dinov2_agrees_with_plain_transformers():
    recipe, patches = resolve_recipe("facebook/dinov2-small"), some_patches(4)
    assert (recipe.width, recipe.input_px, recipe.side_um) == (384, 224, 112)
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    plain = model(plain_input(patches, IMAGENET, BICUBIC)).pooler_output.numpy()
    encoders = load_encoder(recipe, "cpu"), on_torch(recipe)
    assert isinstance(encoders[0], OnnxRuntime)
    for encoder in encoders:
        assert least_centred_cosine(features_of(encoder, patches), plain) >= 0.995


def test_a_timm_folder_gives_the_features_before_its_classifier(small_model):
    folder, model = small_model
    settings, patches = model.pretrained_cfg, some_patches()
    side_px, statistics = settings["input_size"][-1], (settings["mean"], settings["std"])
    images = plain_input(patches, statistics, resized_px=side_px, input_px=side_px)
    plain = model.forward_head(model.forward_features(images), pre_logits=True)
    assert_close(features_of(load_encoder(resolve_recipe(str(folder)), "cpu"), patches), plain)


def test_a_folder_is_known_by_its_content(small_model, tmp_path):
    folder, _ = small_model
    recipe = resolve_recipe(str(folder))
    moved = shutil.copytree(folder, tmp_path / "modèle 2")
    assert resolve_recipe(str(moved)).source == str(moved.resolve())
    assert resolve_recipe(str(moved)).gives_same_features(recipe)
    state = {key: value.clone() for key, value in load_file(moved / "model.safetensors").items()}
    state["conv1.0.weight"] *= 2
    save_file(state, folder / "model.safetensors")
    assert not resolve_recipe(str(folder)).gives_same_features(recipe)
    with pytest.raises(EncoderError, match="files have changed"):
        load_encoder(recipe, "cpu")
    shutil.rmtree(folder)
    with pytest.raises(EncoderError, match="no such folder"):
        load_encoder(recipe, "cpu")


def test_a_sharded_classifier_with_its_own_statistics(tmp_path, own_cache):
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**TINY_VIT)).eval()
    model.save_pretrained(tmp_path, max_shard_size="50KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    settings = {"size": {"height": 64, "width": 64}, "image_mean": 0.5, "image_std": [0.4] * 3}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    images = plain_input(some_patches(), (0.5, 0.4), resized_px=64, input_px=64)
    encoder = load_encoder(resolve_recipe(str(tmp_path)), "cpu")
    assert_close(features_of(encoder, some_patches()), model.vit(images).last_hidden_state[:, 0])


def test_a_convolutional_model_without_statistics_warns_and_is_pooled(tmp_path, own_cache, caplog):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1])
    model = transformers.ResNetModel(config).eval()
    model.save_pretrained(tmp_path)
    recipe = resolve_recipe(str(tmp_path))
    assert "ImageNet's are used" in caplog.text
    plain = model(plain_input(some_patches())).last_hidden_state.mean(dim=(2, 3))
    assert_close(features_of(on_torch(recipe), some_patches()), plain)


def test_weights_that_are_missing_are_not_made_up(tmp_path, own_cache):
    transformers.ViTModel(transformers.ViTConfig(**TINY_VIT)).save_pretrained(tmp_path)
    config = transformers.ViTConfig(**TINY_VIT | {"num_hidden_layers": 2})
    config.save_pretrained(tmp_path)
    with pytest.raises(EncoderError, match=r"lacks \d+ of the model's weights"):
        resolve_recipe(str(tmp_path))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (transformers.ViTMAEConfig(**TINY_VIT), "steady vector"),  # it masks at random
        (transformers.BertConfig(num_attention_heads=2, **TINY), "cannot be used as an image"),
    ],
)
def test_models_that_do_not_encode_images_are_refused(tmp_path, own_cache, config, message):
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    with pytest.raises(EncoderError, match=message):
        resolve_recipe(str(tmp_path))


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_truncated_file_is_named(small_model, name):
    path = small_model[0] / name
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(EncoderError, match=f"{name}: cannot be"):
        resolve_recipe(str(small_model[0]))


class LeavesAMark:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("library", ["timm", "transformers", "catalogue"])
def test_pickled_code_never_runs(hub, tmp_path, library):
    source = "MahmoodLab/UNI" if library == "catalogue" else "lab/model"
    if library == "timm":
        timm.models._hub.save_for_hf(
            timm.create_model("test_resnet"), hub.root / source, safe_serialization=False
        )
    else:
        transformers.ViTConfig(**TINY_VIT).save_pretrained(hub.root / source)
    torch.save({"a": LeavesAMark(tmp_path / "mark")}, hub.root / source / "pytorch_model.bin")
    with pytest.raises(EncoderError, match="other than plain weights"):
        load_encoder(resolve_recipe(source), "cpu")
    assert not (tmp_path / "mark").exists()


def test_a_models_own_code_runs_only_when_the_user_asks(tmp_path, own_cache, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "m"))
    monkeypatch.syspath_prepend(tmp_path)  # puts sys.path back afterwards
    folder, mark = tmp_path / "own", tmp_path / "mark"
    transformers.ConvNextModel(transformers.ConvNextConfig(**TINY_CONVNEXT)).save_pretrained(folder)
    (folder / "own.py").write_text(
        f"import pathlib, transformers\npathlib.Path({str(mark)!r}).touch()\n"
        "class Config(transformers.ConvNextConfig): model_type = 'own'\n"
        "class Model(transformers.ConvNextModel): config_class = Config\n"
    )
    config = json.loads((folder / "config.json").read_text())
    config["model_type"] = "own"
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(EncoderError, match="--trust-remote-code"):
        resolve_recipe(str(folder))
    assert not mark.exists()
    recipe = resolve_recipe(str(folder), trust_remote_code=True)
    assert mark.exists()
    with pytest.raises(EncoderError, match="--trust-remote-code"):
        load_encoder(recipe, "cpu")  # the recipe does not carry the permission
    encoder = load_encoder(recipe, "cpu", trust_remote_code=True)
    assert features_of(encoder, some_patches()).shape == (2, 32)


@pytest.mark.parametrize(
    "change",
    [
        {"source": "someone/else"},
        {"pooling": "cls"},
        {"margin_px": 10**6},
        {"std": (0.0, 1.0, 1.0)},
        {"weights_sha256": "0", "source": "../../up"},
        {"weights_sha256": "0", "input_px": 10**6},
        {"weights_sha256": "0", "width": 10**9},
        {"weights_sha256": "0", "pooling": "new"},
    ],
)
def test_an_unsound_recipe_is_refused_before_any_download(hub, change):
    with pytest.raises(EncoderError, match="this release"):
        load_encoder(replace(resolve_recipe("resnet50"), **change), "cpu")
    assert hub.requests == []
