"""The suffixes by which recordings are known. A file's contents decide how it is read."""

# FFmpeg's own list of suffixes lacks .wav, .ts and .mpg, and has .txt and .gif.
SOUND = """wav wave w64 rf64 bwf flac ogg oga opus spx mp3 mp2 mp1 mpa mpga m4a m4b m4r aac adts
    ac3 eac3 ec3 dts thd mlp wma aif aiff aifc au snd caf sph nist amr awb 3ga wv ape tta tak shn
    mpc dsf dff ra voc ircam paf oma qoa mka weba f4a npy"""
VIDEO = """mp4 m4v mov qt mkv webm avi ts mts m2ts m2t mpg mpeg mpe vob flv f4v 3gp 3gpp 3g2 wmv asf
    ogv ogx mxf rm rmvb dv wtv"""
RECORDING_SUFFIXES = {f".{name}" for name in (*SOUND.split(), *VIDEO.split())}
