"""GStreamer's RTSP server, passing on the H.264 that it gets as RTP. For Debian's own Python, which has `gi`.

Arguments: the RTSP port, and the UDP port on which the RTP arrives.
"""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

Gst.init(None)
caps = "application/x-rtp,media=video,clock-rate=90000,encoding-name=H264,payload=96"
factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch(
    f'( udpsrc address=127.0.0.1 port={sys.argv[2]} buffer-size=2000000 caps="{caps}"'
    " ! rtph264depay ! rtph264pay name=pay0 config-interval=-1 )"
)
factory.set_shared(True)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=sys.argv[1])
server.get_mount_points().add_factory("/live", factory)
if not server.attach(None):
    sys.exit("cannot listen")
loop = GLib.MainLoop()
GLib.timeout_add_seconds(300, loop.quit)  # it never outlives a test run that was killed
print("ready", flush=True)
loop.run()
