# An Example is {features 1 {feature 1}}, where `feature` maps names to Features. A Feature is one
# of three lists, each {value 1, repeated}, or none of them. As in protobuf, lists of one kind
# are concatenated, a list of another kind replaces them, and numbers may be packed or not.
#
# A SequenceExample is {context 1, feature_lists 2 {feature_list 1}}. The context is a Features
# message, and `feature_list` maps names to FeatureLists, each {feature 1, one for each step}.

from tfcore._codec.wire cimport FIXED32, VARINT, NumericEncoding


cdef enum:  # a Feature's kind, which is the number of its field
    NO_KIND = 0
    BYTES_LIST = 1
    FLOAT_LIST = 2
    INT64_LIST = 3


cdef inline NumericEncoding get_list_encoding(int kind) noexcept nogil:
    if kind == FLOAT_LIST:
        return NumericEncoding(1, FIXED32, 32, 4, 32, False)
    return NumericEncoding(1, VARINT, 64, 8, 64, True)
