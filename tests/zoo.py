"""Stock Detectron2 models with seeded weights, in place of checkpoints that tests cannot download."""

import pickle
import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image


def zoo_config(depth=101):
    """The zoo's own file, which shares nothing with csan's way of building the model."""
    import detectron2
    from detectron2.config import get_cfg
    from detectron2.utils.file_io import PathManager
    from iopath.common.file_io import g_pathmgr

    for manager in (PathManager, g_pathmgr):
        manager.set_logging(False)  # its telemetry fails, and prints a traceback
    config = get_cfg()
    folder = Path(detectron2.__file__).parent / "model_zoo" / "configs" / "COCO-Detection"
    config.merge_from_file(str(folder / f"faster_rcnn_R_{depth}_C4_3x.yaml"))
    config.merge_from_list(["MODEL.DEVICE", "cpu", "MODEL.RPN.POST_NMS_TOPK_TEST", 300])
    return config


@torch.no_grad()
def seeded_model(config):
    """Scaled so that activations stay near 1 through a hundred layers, and scores differ between boxes."""
    from detectron2.modeling import build_model

    torch.manual_seed(0)
    model = build_model(config).eval().requires_grad_(False)
    for name, layer in model.named_modules():
        if name.endswith(".norm"):
            layer.weight.uniform_(0.8, 1.2).mul_(0.3 if "conv3" in name else 1)
            layer.running_var.uniform_(0.8, 1.2)
            layer.bias.normal_(0, 0.1), layer.running_mean.normal_(0, 0.1)
        elif isinstance(layer, torch.nn.Conv2d):
            layer.weight.normal_(0, layer.weight[0].numel() ** -0.5)
    model.backbone.stem.conv1.weight.div_(50)
    model.proposal_generator.rpn_head.anchor_deltas.weight.div_(4)
    model.roi_heads.box_predictor.cls_score.weight.normal_(0, 0.1)
    return model


def zoo_pickle(model):
    """As the zoo stores it: arrays by name, the anchors among them, in pickle protocol 2."""
    arrays = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    anchors = "proposal_generator.anchor_generator.cell_anchors.0"
    return pickle.dumps({"model": arrays | {anchors: model.get_buffer(anchors).numpy()}, "__author__": "Detectron2"}, 2)


@torch.no_grad()
def stock_inference(model, path, size):
    """Proposals, pooled features and class probabilities from Detectron2's own reader, resize and modules."""
    from detectron2.data.detection_utils import read_image
    from detectron2.data.transforms import ResizeShortestEdge

    photo = read_image(str(path), "BGR")
    resized = ResizeShortestEdge([size, size], size * 5 / 3).get_transform(photo).apply_image(photo)
    images = model.preprocess_image([{"image": torch.tensor(resized.astype(np.float32)).permute(2, 0, 1)}])
    maps = model.backbone(images.tensor)
    with warnings.catch_warnings(action="ignore"):
        (found,), _ = model.proposal_generator(images, maps)
    features = model.roi_heads._shared_roi_transform([maps["res4"]], [found.proposal_boxes]).mean((2, 3))
    return found.proposal_boxes.tensor, features, model.roi_heads.box_predictor(features)[0].softmax(1)


def pixels_for(network, path):
    photo = Image.open(path).convert("RGB")
    resized = photo.resize(network.input_size(*photo.size), Image.Resampling.BILINEAR)
    return torch.tensor(np.asarray(resized)).permute(2, 0, 1)[None].float()
