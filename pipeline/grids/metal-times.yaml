title: The metal paper's Table 5, seconds for one attribute's network
measure: time
base: {preset: paper}
axes:
  network:
    Inception-v4: {train.network.backbone: inception_v4.tf_in1k}
    Inception-v3: {train.network.backbone: inception_v3.tv_in1k}
    ResNet-50: {train.network.backbone: resnet50.a1_in1k}
    VGG16: {train.network.backbone: vgg16.tv_in1k}
    MobileNet: {train.network.backbone: mobilenetv1_100.ra4_e3600_r224_in1k}
  batch:
    batch 8: {train.batch: 8}
    batch 12: {train.batch: 12}
    batch 16: {train.batch: 16}
    batch 24: {train.batch: 24}
    batch 32: {train.batch: 32}
