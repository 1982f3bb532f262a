import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file
from torch.nn import functional

from hubel.errors import ModelError, UsageError
from hubel.nn.backbones.timm_cnn import TimmFeatures, create_timm_model, load_timm_model
from hubel.nn.backbones.timm_vit import VitBackbone, get_patch_map, pack_tokens, unpack_tokens
from hubel.nn.factory import create_empty_network, create_timm_network
from hubel.nn.network import TimmClassifier
from hubel.runtime.cpu.onednn_inference import prepack_weights
from hubel.runtime.device import DeviceContext

# A grid of 2 x 3 patches, so that five prefix tokens need two rows of a token map.
IMAGES = torch.rand(2, 3, 32, 48, generator=torch.Generator().manual_seed(0))
ARCHITECTURES = [
    "vit_small_patch14_dinov2",
    "vit_small_patch14_reg4_dinov2",
    "deit_tiny_distilled_patch16_224",
    "vit_base_patch16_clip_quickgelu_224",
    "vit_base_patch16_siglip_224",
    "vit_small_patch16_dinov3",
    "eva02_tiny_patch14_224",
]


def create_small_vit(name):
    options = {"embed_dim": 32, "depth": 4, "num_heads": 2, "patch_size": 16, "img_size": 64}
    model = timm.create_model(name, num_classes=3, dynamic_img_size=True, **options).eval()
    for parameter in model.parameters():  # Otherwise the layer scales are almost zero.
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model.requires_grad_(False)


@pytest.fixture(scope="module", params=ARCHITECTURES)
def vit(request):
    torch.manual_seed(0)
    return create_small_vit(request.param)


@given(st.integers(0, 9), st.integers(1, 4), st.integers(1, 4))
def test_token_map_holds_the_patch_grid_and_all_tokens(prefix_count, height, width):
    tokens = torch.arange(2.0 * (prefix_count + height * width)).view(1, -1, 2)
    token_map = pack_tokens(tokens, width)
    assert torch.equal(unpack_tokens(token_map, prefix_count), tokens)
    expected = tokens[:, prefix_count:].mT.reshape(1, 2, height, width)
    assert torch.equal(get_patch_map(token_map, prefix_count), expected)


def test_feature_maps_match_timm(vit):
    tokens, [intermediate] = vit.forward_intermediates(IMAGES, indices=[2])
    intermediate = intermediate.movedim(1, 3)
    if isinstance(vit.norm, torch.nn.Identity):
        tokens, intermediate = vit.fc_norm(tokens), vit.fc_norm(intermediate)
    else:
        intermediate = vit.norm(intermediate)
    summary = tokens[:, 0] if vit.attn_pool is None else vit.pool(tokens)

    last_map, intermediate_map = VitBackbone(vit, [5, 3])(IMAGES)
    assert last_map.shape == (2, 64, 2, 3)
    torch.testing.assert_close(last_map[:, :32], summary[..., None, None].expand(-1, -1, 2, 3))
    torch.testing.assert_close(last_map[:, 32:].flatten(2).mT, tokens[:, vit.num_prefix_tokens :])
    torch.testing.assert_close(intermediate_map, intermediate.movedim(3, 1))


@pytest.mark.parametrize("stage", [1, 4])
def test_forward_pass_resumes_from_a_stage_input(vit, stage):
    backbone = VitBackbone(vit, [5, 3])
    resumed = backbone(backbone.compute_stage_input(stage, IMAGES), stage)
    torch.testing.assert_close(resumed, backbone(IMAGES))


def test_stock_classifier_computes_timms_logits(vit):
    network = TimmClassifier(vit, (0, 0, 0), (1, 1, 1))
    torch.testing.assert_close(network(IMAGES), vit(IMAGES))


@pytest.mark.parametrize("capability", ["AVX2", "AVX512"])
def test_prepacked_blocks_compute_the_same_tokens(vit, capability, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    body = TimmFeatures(vit)
    packed = prepack_weights(body, DeviceContext.select("cpu", "float32"))
    with torch.inference_mode():
        torch.testing.assert_close(packed(IMAGES), body(IMAGES), atol=1e-4, rtol=1e-4)


def test_position_embedding_is_resampled_once(monkeypatch):
    backbone = VitBackbone(create_small_vit(ARCHITECTURES[0]), [5, 3])
    expected = backbone(IMAGES)
    backbone.set_input_size(32, 48)
    monkeypatch.delattr(functional, "interpolate")
    torch.testing.assert_close(backbone(IMAGES), expected)


def test_weights_load_at_their_own_input_size():
    network = create_timm_network(create_timm_model("test_vit"), 3)
    network.backbone.set_input_size(32, 48)
    loaded = create_empty_network(network.config, 3)
    loaded.load_state_dict(network.state_dict(), assign=True)
    assert torch.equal(loaded(IMAGES), network(IMAGES))


def test_weights_file_may_have_another_input_size():
    model = timm.create_model("test_vit", img_size=48).eval()
    save_file(model.state_dict(), "test_vit.safetensors")
    loaded = load_timm_model("test_vit.safetensors").body.model.eval()
    assert torch.equal(loaded.forward_features(IMAGES), model.forward_features(IMAGES))


def test_weights_file_with_unused_tokens_is_rejected(monkeypatch):
    monkeypatch.setattr("hubel.nn.backbones.timm_cnn._COMMON_ARCHITECTURES", ())
    weights = timm.create_model("test_vit").state_dict()
    save_file(weights | {"register_tokens": torch.zeros(1, 4, 64)}, "test_vit.safetensors")
    with pytest.raises(ModelError, match="Cannot determine the architecture"):
        load_timm_model("test_vit.safetensors")


def test_task_that_limits_the_stride_rejects_a_vit():
    with pytest.raises(UsageError, match="requires a convolutional backbone"):
        create_timm_network(create_timm_model("test_vit"), 1, max_stride=16)
