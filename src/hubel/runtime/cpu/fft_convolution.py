"""3x3 convolution in the frequency domain, which trains wide layers twice as fast on a CPU.

By the convolution theorem, the spectrum of the output is the product of the spectra of the input
and the kernel. For one pair of channels, a 7x7 feature map then takes 94 multiplications instead of
441. The transforms are products with small matrices, so autograd supplies the backward pass.
"""

import math
from functools import cache
from itertools import product
from typing import override

import torch
from torch import Tensor, nn

# The kernels are transformed once per batch, which only a large batch amortizes.
_MIN_BATCH_SIZE = 64
# The required ratio of multiplications. Direct convolution uses the CPU's caches better.
_MIN_SPEEDUP = 1.4


class Convolution(nn.Conv2d):
    """An `nn.Conv2d` that calls `convolve_fft` for the inputs on which that is faster."""

    @override
    def forward(self, x: Tensor) -> Tensor:
        if not self._is_fft_faster(x):
            return super().forward(x)
        output = convolve_fft(x, self.weight)
        return output if self.bias is None else output + self.bias[:, None, None]

    def _is_fft_faster(self, x: Tensor) -> bool:
        if (
            x.device.type != "cpu"
            or torch.is_autocast_enabled("cpu")
            or torch.compiler.is_compiling()
            or (self.kernel_size, self.stride, self.padding) != ((3, 3), (1, 1), (1, 1))
        ):
            return False
        batch_size, channels, height, width = x.shape
        pair_count = channels * self.out_channels
        pixel_count = height * width
        product_count = 1.5 * (height + 1) * (width + 1)
        fft_cost = product_count * (pair_count + pixel_count * (channels + self.out_channels))
        direct_cost = 9 * pixel_count * pair_count
        return batch_size >= _MIN_BATCH_SIZE and direct_cost >= _MIN_SPEEDUP * fft_cost


def convolve_fft(x: Tensor, weight: Tensor) -> Tensor:
    """Return `conv2d(x, weight, padding=1)` for a 3x3 `weight` on the CPU."""
    batch_size, channels, height, width = x.shape
    input_transform, kernel_transform, inverse = _create_transforms(height, width, x.dtype)
    pixels = x.permute(0, 2, 3, 1).reshape(batch_size, -1, channels)
    spectra = torch.bmm(input_transform.expand(batch_size, -1, -1), pixels).transpose(0, 1)
    kernels = kernel_transform @ weight.permute(2, 3, 1, 0).reshape(9, -1)
    products = torch.bmm(spectra, kernels.view(len(spectra), channels, -1)).transpose(0, 1)
    output = torch.bmm(inverse.expand(batch_size, -1, -1), products)
    return output.view(batch_size, height, width, -1).permute(0, 3, 1, 2)


@cache
@torch.inference_mode(False)
def _create_transforms(
    height: int, width: int, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the real DFT matrices of the input and of the kernel, and the inverse matrix."""
    # The DFT is circular, so one row and one column of zeros pad both borders.
    period = torch.tensor([height + 1, width + 1], dtype=torch.float64)
    positions = torch.tensor(list(product(range(height), range(width)))) / period
    offsets = torch.tensor(list(product((1, 0, -1), repeat=2))) / period
    terms = []
    for row, column in product(range(height + 1), range(width + 1)):
        conjugate = -row % (height + 1), -column % (width + 1)
        frequency = -2 * math.pi * torch.tensor((row, column), dtype=torch.float64)
        input_phase = positions @ frequency
        kernel_phase = offsets @ frequency
        input_real, input_imag = input_phase.cos(), input_phase.sin()
        kernel_real, kernel_imag = kernel_phase.cos(), kernel_phase.sin()
        if (row, column) == conjugate:
            terms.append((input_real, kernel_real, input_real))
        elif (row, column) < conjugate:
            # Gauss's algorithm multiplies two complex numbers with three real products.
            terms += [
                (input_real + input_imag, kernel_real, 2 * (input_real + input_imag)),
                (input_real, kernel_imag - kernel_real, 2 * input_imag),
                (input_imag, kernel_real + kernel_imag, -2 * input_real),
            ]
    input_transform, kernel_transform, inverse = map(torch.stack, zip(*terms, strict=True))
    inverse = inverse.T / period.prod()
    return input_transform.to(dtype), kernel_transform.to(dtype), inverse.to(dtype)
