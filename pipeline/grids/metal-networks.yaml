title: The metal paper's Table 3, recognition rates by network, pretraining and augmentation
base: {preset: paper}
axes:
  network:
    Inception-v4: {train.network.backbone: inception_v4.tf_in1k}
    Inception-v3: {train.network.backbone: inception_v3.tv_in1k}
    ResNet-50: {train.network.backbone: resnet50.a1_in1k}
    VGG16: {train.network.backbone: vgg16.tv_in1k}
    MobileNet: {train.network.backbone: mobilenetv1_100.ra4_e3600_r224_in1k}
  weights:
    from scratch: {train.network.pretrained: false}
    pretrained: {train.network.pretrained: true}
  augmentation:
    augmented: {train.augment.share: 0.4}
    plain: {train.augment.share: 0.1}
