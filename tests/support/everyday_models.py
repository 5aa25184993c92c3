"""Small models as people write them in PyTorch, with no thought of being imported."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.parametrizations import weight_norm


class SqueezeExcite(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.reduce, self.expand = nn.Linear(channels, 2), nn.Linear(2, channels)

    def forward(self, x):
        b, c, _, _ = x.size()
        y = F.adaptive_avg_pool2d(x, 1).view(b, c)
        y = torch.sigmoid(self.expand(F.relu(self.reduce(y))))
        return x * y.view(b, c, 1, 1).expand_as(x)


def squeeze_excite():
    return nn.Sequential(
        nn.Conv2d(3, 6, 3, padding=1), nn.ReLU(), SqueezeExcite(6), nn.Flatten(), nn.Linear(216, 3)
    )


def conv_norm(inputs, outputs, size, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class InvertedResidual(nn.Module):
    def __init__(self, inputs, hidden, outputs, stride):
        super().__init__()
        self.skips = stride == 1 and inputs == outputs
        self.expand = nn.Sequential(
            conv_norm(inputs, hidden, 1),
            nn.Hardswish(inplace=True),
            conv_norm(hidden, hidden, 3, stride, groups=hidden),
            nn.Hardswish(inplace=True),
        )
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(hidden, 4, 1),
            nn.ReLU(),
            nn.Conv2d(4, hidden, 1),
            nn.Hardsigmoid(),
        )
        self.project = conv_norm(hidden, outputs, 1)

    def forward(self, x):
        y = self.expand(x)
        y = self.project(self.gate(y) * y)
        if self.skips:
            y += x
        return y


class MobileNetV3(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            conv_norm(3, 4, 3, 2),
            nn.Hardswish(),
            InvertedResidual(4, 8, 4, 1),
            InvertedResidual(4, 8, 6, 2),
        )
        self.classifier = nn.Sequential(
            nn.Linear(6, 8), nn.Hardswish(), nn.Dropout(0.2), nn.Linear(8, 3)
        )

    def forward(self, x):
        return self.classifier(torch.flatten(F.adaptive_avg_pool2d(self.features(x), 1), 1))


class Chomp(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.size = size

    def forward(self, x):
        return x[:, :, : -self.size].contiguous()


class TemporalBlock(nn.Module):
    def __init__(self, inputs, outputs, dilation):
        super().__init__()
        padding = 2 * dilation
        self.net = nn.Sequential(
            weight_norm(nn.Conv1d(inputs, outputs, 3, padding=padding, dilation=dilation)),
            Chomp(padding),
            nn.ReLU(),
            nn.Dropout(0.1),
            weight_norm(nn.Conv1d(outputs, outputs, 3, padding=padding, dilation=dilation)),
            Chomp(padding),
            nn.ReLU(),
        )
        self.downsample = nn.Conv1d(inputs, outputs, 1) if inputs != outputs else None

    def forward(self, x):
        return F.relu(self.net(x) + (x if self.downsample is None else self.downsample(x)))


class TCN(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(TemporalBlock(3, 5, 1), TemporalBlock(5, 5, 2))
        self.head = nn.Linear(5, 3)

    def forward(self, x):
        return self.head(self.blocks(x)[:, :, -1])


class GRUClassifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(4, 6, batch_first=True), nn.Linear(6, 3)

    def forward(self, x):
        out, _ = self.gru(x)
        return self.head(out[:, -1])


class ConvLSTM(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(3, 4, 3)
        self.lstm, self.head = nn.LSTM(4, 5, num_layers=2), nn.Linear(5, 3)

    def forward(self, x):
        x = F.max_pool1d(F.relu(self.conv(x)), 2)
        _, (h, _) = self.lstm(x.permute(2, 0, 1))
        return self.head(h[-1])


class Inception(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(2, 4, 3)
        self.one = nn.Conv2d(4, 2, 1)
        self.three = nn.Sequential(nn.Conv2d(4, 2, 1), nn.ReLU(), nn.Conv2d(2, 3, 3, padding=1))
        self.pooled = nn.Conv2d(4, 2, 1)
        self.head = nn.Linear(7, 3)

    def forward(self, x):
        x = F.relu(self.stem(x))
        pooled = self.pooled(F.max_pool2d(x, 3, stride=1, padding=1))
        x = torch.cat([self.one(x), self.three(x), pooled], dim=1)
        return self.head(F.relu(x).mean((2, 3)))


class TwoSensors(nn.Module):
    def __init__(self):
        super().__init__()
        self.accelerometer, self.gyroscope = nn.Conv1d(3, 4, 3), nn.Conv1d(3, 2, 5)
        self.head = nn.Linear(6, 3)

    def forward(self, x):
        motion = F.relu(self.accelerometer(x[:, :3])).mean(-1)
        turning = F.adaptive_max_pool1d(F.elu(self.gyroscope(x[:, 3:])), 1).squeeze(-1)
        return self.head(torch.cat((motion, turning), 1))


class RawReadings(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv1d(3, 4, 3), nn.Linear(32, 3)

    def forward(self, x):
        x = (x.float() / 255).transpose(1, 2)
        return self.head(F.silu(self.conv(x)).flatten(1))


#: By name, what makes the module, and the shape of one sample. Each gives three scores.
MODELS = {
    "mobilenet_v3": (MobileNetV3, (3, 12, 12)),
    "squeeze_excite": (squeeze_excite, (3, 6, 6)),
    "tcn": (TCN, (3, 12)),
    "gru": (GRUClassifier, (7, 4)),
    "conv_lstm": (ConvLSTM, (3, 14)),
    "inception": (Inception, (2, 8, 8)),
    "two_sensors": (TwoSensors, (6, 12)),
    "raw_readings": (RawReadings, (10, 3)),
}
