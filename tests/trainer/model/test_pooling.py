import pytest
import torch
from torch.nn import functional as F

from kgrrg.trainer.model.pooling import block_means, local_means


@pytest.mark.parametrize("side", [1, 2, 6])
def test_the_means_are_those_of_average_pooling(side):
    images = torch.rand(3, 1, 40, 40, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(block_means(images, side), F.avg_pool2d(images, side))
    torch.testing.assert_close(local_means(images), F.avg_pool2d(images, 3, 1, 1))
