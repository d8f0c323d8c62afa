title: The metal paper's Table 4, efficiency by class (recall), on average (macro recall) and overall (accuracy)
base: {preset: paper}
axes:
  network:
    Inception-v4: {train.network.backbone: inception_v4.tf_in1k}
    Inception-v3: {train.network.backbone: inception_v3.tv_in1k}
    ResNet-50: {train.network.backbone: resnet50.a1_in1k}
    VGG16: {train.network.backbone: vgg16.tv_in1k}
    MobileNet: {train.network.backbone: mobilenetv1_100.ra4_e3600_r224_in1k}
