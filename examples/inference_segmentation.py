"""Train a small segmentation network on drawn shapes, and report mean IoU. Needs the `torch` extra."""

import torch
from torch import nn

import streameval as se

CLASSES = {0: "background", 1: "disc", 2: "square"}
VOID = 255  # Unlabelled pixels, as in Pascal VOC and Cityscapes.
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def draw(images=16, size=48):
    """Noisy pictures of a disc and a square, and their masks, whose border is unlabelled."""
    grid = torch.stack(torch.meshgrid(torch.arange(size), torch.arange(size), indexing="ij"))
    from_disc, from_square = grid - torch.randint(size, (2, images, 2, 1, 1))
    masks = (from_disc.square().sum(1) < 120).to(torch.uint8)
    masks[from_square.abs().amax(1) < 8] = 2
    pictures = torch.eye(3)[masks.long()].movedim(-1, 1) + torch.randn(images, 3, size, size)
    masks[:, :2] = masks[:, -2:] = VOID
    return pictures.to(DEVICE), masks.to(DEVICE)


def train(steps=60):
    model = nn.Sequential(nn.Conv2d(3, 8, 5, padding=2), nn.ReLU(), nn.Conv2d(8, 3, 3, padding=1)).to(DEVICE)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(steps):
        pictures, masks = draw(4)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(pictures), masks.long(), ignore_index=VOID).backward()
        optimizer.step()
    return model.eval()


def evaluate(model, batches):
    matrix = se.ConfusionMatrix(CLASSES, class_axis=1, ignore_index=VOID)
    with torch.inference_mode():
        for pictures, masks in batches:
            matrix.update(masks, model(pictures))  # (N, H, W) against (N, C, H, W)
    return matrix.compute()


if __name__ == "__main__":
    torch.manual_seed(0)
    m = evaluate(train(), (draw() for _ in range(10)))
    for name in m.labels:
        print(f"{name:<10} IoU {m.jaccard(label=name):.3f}")
    shapes = m.select(exclude=["background"]).jaccard(average="macro")
    print(f"mean IoU {m.jaccard(average='macro'):.3f} ({shapes:.3f} without the background)")
    print(f"pixel accuracy {m.accuracy():.3f} on {m.count:,} pixels")
