LIBS += -lcjson -ljpeg -lwebp
