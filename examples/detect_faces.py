"""Finds and marks faces in a video, with the detector that ships in OpenCV's wheel.

pip install '.[video]' 'opencv-python-headless<5'
lpel run examples/detect_faces.py --input /dev/video0 --latency 300ms
lpel run examples/detect_faces.py --net marked --input in.mp4 --output marked.mp4
"""

import cv2

import snet

# Frames are searched at this width at most.
WIDTH = 480


@snet.box
class FindFaces:
    """Built once on each core."""

    def __init__(self):
        cv2.setNumThreads(1)  # Each core has a frame of its own.
        self.detector = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_default.xml")

    def __call__(self, image):
        scale = min(WIDTH / image.shape[1], 1)
        grey = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), None, fx=scale, fy=scale)
        found = self.detector.detectMultiScale(grey, scaleFactor=1.2, minNeighbors=5, minSize=(40, 40))
        return {"faces": [[round(value / scale) for value in face] for face in found]}


@snet.box
def mark(image, faces):
    for left, top, width, height in faces:
        cv2.rectangle(image, (left, top), (left + width, top + height), (0, 255, 0), 2)
    return {"image": image}


net = FindFaces >> snet.map(lambda record: {label: record[label] for label in ("frame", "time", "faces")})
marked = FindFaces >> mark
