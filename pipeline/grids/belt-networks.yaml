title: The belt paper's Tables 3 and 4
base: {preset: paper, translate.method: none, train.network.head: linear, train.network.frozen: 0}
axes:
  network:
    MCC-CycleGAN: {translate.method: joint, train.network.head: critic, train.network.frozen: 16}
    ResNet-34: {train.network.backbone: resnet34.a1_in1k}
    ResNet-50: {train.network.backbone: resnet50.a1_in1k}
    VGG16: {train.network.backbone: vgg16.tv_in1k}
    Inception v3: {train.network.backbone: inception_v3.tv_in1k}
    AlexNet: {train.network.backbone: alexnet, train.network.pretrained: false}
