# Written by protos/generate.py. Do not edit.
import builtins
from collections.abc import Iterable, Mapping

from google.protobuf.internal import containers
from google.protobuf.message import Message

class Any(Message):
    type_url: builtins.str
    value: builtins.bytes
    def __init__(
        self,
        *,
        type_url: builtins.str | None = ...,
        value: builtins.bytes | None = ...,
    ) -> None: ...

class Empty(Message):
    def __init__(
        self,
    ) -> None: ...

class TensorShapeProto(Message):
    class Dim(Message):
        size: builtins.int
        name: builtins.str
        def __init__(
            self,
            *,
            size: builtins.int | None = ...,
            name: builtins.str | None = ...,
        ) -> None: ...
    dim: containers.RepeatedCompositeFieldContainer[TensorShapeProto.Dim]
    unknown_rank: builtins.bool
    def __init__(
        self,
        *,
        dim: Iterable[TensorShapeProto.Dim | Mapping[builtins.str, builtins.object]] | None = ...,
        unknown_rank: builtins.bool | None = ...,
    ) -> None: ...

class ResourceHandleProto(Message):
    class DtypeAndShape(Message):
        dtype: builtins.int
        shape: TensorShapeProto
        def __init__(
            self,
            *,
            dtype: builtins.int | builtins.str | None = ...,
            shape: TensorShapeProto | Mapping[builtins.str, builtins.object] | None = ...,
        ) -> None: ...
    device: builtins.str
    container: builtins.str
    name: builtins.str
    hash_code: builtins.int
    maybe_type_name: builtins.str
    dtypes_and_shapes: containers.RepeatedCompositeFieldContainer[ResourceHandleProto.DtypeAndShape]
    def __init__(
        self,
        *,
        device: builtins.str | None = ...,
        container: builtins.str | None = ...,
        name: builtins.str | None = ...,
        hash_code: builtins.int | None = ...,
        maybe_type_name: builtins.str | None = ...,
        dtypes_and_shapes: Iterable[ResourceHandleProto.DtypeAndShape | Mapping[builtins.str, builtins.object]] | None = ...,
    ) -> None: ...

class TensorProto(Message):
    dtype: builtins.int
    tensor_shape: TensorShapeProto
    version_number: builtins.int
    tensor_content: builtins.bytes
    float_val: containers.RepeatedScalarFieldContainer[builtins.float]
    double_val: containers.RepeatedScalarFieldContainer[builtins.float]
    int_val: containers.RepeatedScalarFieldContainer[builtins.int]
    string_val: containers.RepeatedScalarFieldContainer[builtins.bytes]
    scomplex_val: containers.RepeatedScalarFieldContainer[builtins.float]
    int64_val: containers.RepeatedScalarFieldContainer[builtins.int]
    bool_val: containers.RepeatedScalarFieldContainer[builtins.bool]
    dcomplex_val: containers.RepeatedScalarFieldContainer[builtins.float]
    half_val: containers.RepeatedScalarFieldContainer[builtins.int]
    resource_handle_val: containers.RepeatedCompositeFieldContainer[ResourceHandleProto]
    variant_val: containers.RepeatedCompositeFieldContainer[VariantTensorDataProto]
    uint32_val: containers.RepeatedScalarFieldContainer[builtins.int]
    uint64_val: containers.RepeatedScalarFieldContainer[builtins.int]
    float8_val: builtins.bytes
    def __init__(
        self,
        *,
        dtype: builtins.int | builtins.str | None = ...,
        tensor_shape: TensorShapeProto | Mapping[builtins.str, builtins.object] | None = ...,
        version_number: builtins.int | None = ...,
        tensor_content: builtins.bytes | None = ...,
        float_val: Iterable[builtins.float] | None = ...,
        double_val: Iterable[builtins.float] | None = ...,
        int_val: Iterable[builtins.int] | None = ...,
        string_val: Iterable[builtins.bytes] | None = ...,
        scomplex_val: Iterable[builtins.float] | None = ...,
        int64_val: Iterable[builtins.int] | None = ...,
        bool_val: Iterable[builtins.bool] | None = ...,
        dcomplex_val: Iterable[builtins.float] | None = ...,
        half_val: Iterable[builtins.int] | None = ...,
        resource_handle_val: Iterable[ResourceHandleProto | Mapping[builtins.str, builtins.object]] | None = ...,
        variant_val: Iterable[VariantTensorDataProto | Mapping[builtins.str, builtins.object]] | None = ...,
        uint32_val: Iterable[builtins.int] | None = ...,
        uint64_val: Iterable[builtins.int] | None = ...,
        float8_val: builtins.bytes | None = ...,
    ) -> None: ...

class VariantTensorDataProto(Message):
    type_name: builtins.str
    metadata: builtins.bytes
    tensors: containers.RepeatedCompositeFieldContainer[TensorProto]
    def __init__(
        self,
        *,
        type_name: builtins.str | None = ...,
        metadata: builtins.bytes | None = ...,
        tensors: Iterable[TensorProto | Mapping[builtins.str, builtins.object]] | None = ...,
    ) -> None: ...

class CheckpointState(Message):
    model_checkpoint_path: builtins.str
    all_model_checkpoint_paths: containers.RepeatedScalarFieldContainer[builtins.str]
    all_model_checkpoint_timestamps: containers.RepeatedScalarFieldContainer[builtins.float]
    last_preserved_timestamp: builtins.float
    def __init__(
        self,
        *,
        model_checkpoint_path: builtins.str | None = ...,
        all_model_checkpoint_paths: Iterable[builtins.str] | None = ...,
        all_model_checkpoint_timestamps: Iterable[builtins.float] | None = ...,
        last_preserved_timestamp: builtins.float | None = ...,
    ) -> None: ...

class TrackableObjectGraph(Message):
    class TrackableObject(Message):
        class ObjectReference(Message):
            node_id: builtins.int
            local_name: builtins.str
            def __init__(
                self,
                *,
                node_id: builtins.int | None = ...,
                local_name: builtins.str | None = ...,
            ) -> None: ...
        class SerializedTensor(Message):
            name: builtins.str
            full_name: builtins.str
            checkpoint_key: builtins.str
            def __init__(
                self,
                *,
                name: builtins.str | None = ...,
                full_name: builtins.str | None = ...,
                checkpoint_key: builtins.str | None = ...,
            ) -> None: ...
        class SlotVariableReference(Message):
            original_variable_node_id: builtins.int
            slot_name: builtins.str
            slot_variable_node_id: builtins.int
            def __init__(
                self,
                *,
                original_variable_node_id: builtins.int | None = ...,
                slot_name: builtins.str | None = ...,
                slot_variable_node_id: builtins.int | None = ...,
            ) -> None: ...
        class BoolValue(Message):
            value: builtins.bool
            def __init__(
                self,
                *,
                value: builtins.bool | None = ...,
            ) -> None: ...
        children: containers.RepeatedCompositeFieldContainer[TrackableObjectGraph.TrackableObject.ObjectReference]
        attributes: containers.RepeatedCompositeFieldContainer[TrackableObjectGraph.TrackableObject.SerializedTensor]
        slot_variables: containers.RepeatedCompositeFieldContainer[TrackableObjectGraph.TrackableObject.SlotVariableReference]
        has_checkpoint_values: TrackableObjectGraph.TrackableObject.BoolValue
        def __init__(
            self,
            *,
            children: Iterable[TrackableObjectGraph.TrackableObject.ObjectReference | Mapping[builtins.str, builtins.object]] | None = ...,
            attributes: Iterable[TrackableObjectGraph.TrackableObject.SerializedTensor | Mapping[builtins.str, builtins.object]] | None = ...,
            slot_variables: Iterable[TrackableObjectGraph.TrackableObject.SlotVariableReference | Mapping[builtins.str, builtins.object]] | None = ...,
            has_checkpoint_values: TrackableObjectGraph.TrackableObject.BoolValue | Mapping[builtins.str, builtins.object] | None = ...,
        ) -> None: ...
    nodes: containers.RepeatedCompositeFieldContainer[TrackableObjectGraph.TrackableObject]
    def __init__(
        self,
        *,
        nodes: Iterable[TrackableObjectGraph.TrackableObject | Mapping[builtins.str, builtins.object]] | None = ...,
    ) -> None: ...

class TensorSliceProto(Message):
    class Extent(Message):
        start: builtins.int
        length: builtins.int
        def __init__(
            self,
            *,
            start: builtins.int | None = ...,
            length: builtins.int | None = ...,
        ) -> None: ...
    extent: containers.RepeatedCompositeFieldContainer[TensorSliceProto.Extent]
    def __init__(
        self,
        *,
        extent: Iterable[TensorSliceProto.Extent | Mapping[builtins.str, builtins.object]] | None = ...,
    ) -> None: ...

class SavedTensorSlices(Message):
    meta: SavedTensorSliceMeta
    def __init__(
        self,
        *,
        meta: SavedTensorSliceMeta | Mapping[builtins.str, builtins.object] | None = ...,
    ) -> None: ...

class SavedTensorSliceMeta(Message):
    tensor: containers.RepeatedCompositeFieldContainer[SavedSliceMeta]
    def __init__(
        self,
        *,
        tensor: Iterable[SavedSliceMeta | Mapping[builtins.str, builtins.object]] | None = ...,
    ) -> None: ...

class SavedSliceMeta(Message):
    name: builtins.bytes
    shape: TensorShapeProto
    type: builtins.int
    slice: containers.RepeatedCompositeFieldContainer[TensorSliceProto]
    def __init__(
        self,
        *,
        name: builtins.bytes | None = ...,
        shape: TensorShapeProto | Mapping[builtins.str, builtins.object] | None = ...,
        type: builtins.int | builtins.str | None = ...,
        slice: Iterable[TensorSliceProto | Mapping[builtins.str, builtins.object]] | None = ...,
    ) -> None: ...

class DeviceAttributes(Message):
    name: builtins.str
    device_type: builtins.str
    memory_limit: builtins.int
    locality: DeviceLocality
    incarnation: builtins.int
    physical_device_desc: builtins.str
    xla_global_id: builtins.int
    def __init__(
        self,
        *,
        name: builtins.str | None = ...,
        device_type: builtins.str | None = ...,
        memory_limit: builtins.int | None = ...,
        locality: DeviceLocality | Mapping[builtins.str, builtins.object] | None = ...,
        incarnation: builtins.int | None = ...,
        physical_device_desc: builtins.str | None = ...,
        xla_global_id: builtins.int | None = ...,
    ) -> None: ...

class DeviceLocality(Message):
    bus_id: builtins.int
    numa_node: builtins.int
    links: LocalLinks
    def __init__(
        self,
        *,
        bus_id: builtins.int | None = ...,
        numa_node: builtins.int | None = ...,
        links: LocalLinks | Mapping[builtins.str, builtins.object] | None = ...,
    ) -> None: ...

class LocalLinks(Message):
    link: containers.RepeatedCompositeFieldContainer[InterconnectLink]
    def __init__(
        self,
        *,
        link: Iterable[InterconnectLink | Mapping[builtins.str, builtins.object]] | None = ...,
    ) -> None: ...

class InterconnectLink(Message):
    device_id: builtins.int
    type: builtins.str
    strength: builtins.int
    def __init__(
        self,
        *,
        device_id: builtins.int | None = ...,
        type: builtins.str | None = ...,
        strength: builtins.int | None = ...,
    ) -> None: ...

class Event(Message):
    wall_time: builtins.float
    step: builtins.int
    file_version: builtins.str
    graph_def: builtins.bytes
    summary: Summary
    meta_graph_def: builtins.bytes
    def __init__(
        self,
        *,
        wall_time: builtins.float | None = ...,
        step: builtins.int | None = ...,
        file_version: builtins.str | None = ...,
        graph_def: builtins.bytes | None = ...,
        summary: Summary | Mapping[builtins.str, builtins.object] | None = ...,
        meta_graph_def: builtins.bytes | None = ...,
    ) -> None: ...

class Summary(Message):
    class Image(Message):
        height: builtins.int
        width: builtins.int
        colorspace: builtins.int
        encoded_image_string: builtins.bytes
        def __init__(
            self,
            *,
            height: builtins.int | None = ...,
            width: builtins.int | None = ...,
            colorspace: builtins.int | None = ...,
            encoded_image_string: builtins.bytes | None = ...,
        ) -> None: ...
    class Audio(Message):
        sample_rate: builtins.float
        num_channels: builtins.int
        length_frames: builtins.int
        encoded_audio_string: builtins.bytes
        content_type: builtins.str
        def __init__(
            self,
            *,
            sample_rate: builtins.float | None = ...,
            num_channels: builtins.int | None = ...,
            length_frames: builtins.int | None = ...,
            encoded_audio_string: builtins.bytes | None = ...,
            content_type: builtins.str | None = ...,
        ) -> None: ...
    class Value(Message):
        tag: builtins.str
        node_name: builtins.str
        metadata: SummaryMetadata
        simple_value: builtins.float
        obsolete_old_style_histogram: builtins.bytes
        image: Summary.Image
        histo: HistogramProto
        audio: Summary.Audio
        tensor: TensorProto
        def __init__(
            self,
            *,
            tag: builtins.str | None = ...,
            node_name: builtins.str | None = ...,
            metadata: SummaryMetadata | Mapping[builtins.str, builtins.object] | None = ...,
            simple_value: builtins.float | None = ...,
            obsolete_old_style_histogram: builtins.bytes | None = ...,
            image: Summary.Image | Mapping[builtins.str, builtins.object] | None = ...,
            histo: HistogramProto | Mapping[builtins.str, builtins.object] | None = ...,
            audio: Summary.Audio | Mapping[builtins.str, builtins.object] | None = ...,
            tensor: TensorProto | Mapping[builtins.str, builtins.object] | None = ...,
        ) -> None: ...
    value: containers.RepeatedCompositeFieldContainer[Summary.Value]
    def __init__(
        self,
        *,
        value: Iterable[Summary.Value | Mapping[builtins.str, builtins.object]] | None = ...,
    ) -> None: ...

class SummaryMetadata(Message):
    class PluginData(Message):
        plugin_name: builtins.str
        content: builtins.bytes
        def __init__(
            self,
            *,
            plugin_name: builtins.str | None = ...,
            content: builtins.bytes | None = ...,
        ) -> None: ...
    plugin_data: SummaryMetadata.PluginData
    display_name: builtins.str
    summary_description: builtins.str
    def __init__(
        self,
        *,
        plugin_data: SummaryMetadata.PluginData | Mapping[builtins.str, builtins.object] | None = ...,
        display_name: builtins.str | None = ...,
        summary_description: builtins.str | None = ...,
    ) -> None: ...

class HistogramProto(Message):
    min: builtins.float
    max: builtins.float
    num: builtins.float
    sum: builtins.float
    sum_squares: builtins.float
    bucket_limit: containers.RepeatedScalarFieldContainer[builtins.float]
    bucket: containers.RepeatedScalarFieldContainer[builtins.float]
    def __init__(
        self,
        *,
        min: builtins.float | None = ...,
        max: builtins.float | None = ...,
        num: builtins.float | None = ...,
        sum: builtins.float | None = ...,
        sum_squares: builtins.float | None = ...,
        bucket_limit: Iterable[builtins.float] | None = ...,
        bucket: Iterable[builtins.float] | None = ...,
    ) -> None: ...

class HParamsPluginData(Message):
    class Value(Message):
        null_value: builtins.int
        number_value: builtins.float
        string_value: builtins.str
        bool_value: builtins.bool
        struct_value: HParamsPluginData.Struct
        list_value: HParamsPluginData.ListValue
        def __init__(
            self,
            *,
            null_value: builtins.int | None = ...,
            number_value: builtins.float | None = ...,
            string_value: builtins.str | None = ...,
            bool_value: builtins.bool | None = ...,
            struct_value: HParamsPluginData.Struct | Mapping[builtins.str, builtins.object] | None = ...,
            list_value: HParamsPluginData.ListValue | Mapping[builtins.str, builtins.object] | None = ...,
        ) -> None: ...
    class Struct(Message):
        fields: containers.MessageMap[builtins.str, HParamsPluginData.Value]
        def __init__(
            self,
            *,
            fields: Mapping[builtins.str, HParamsPluginData.Value] | None = ...,
        ) -> None: ...
    class ListValue(Message):
        values: containers.RepeatedCompositeFieldContainer[HParamsPluginData.Value]
        def __init__(
            self,
            *,
            values: Iterable[HParamsPluginData.Value | Mapping[builtins.str, builtins.object]] | None = ...,
        ) -> None: ...
    class SessionStartInfo(Message):
        hparams: containers.MessageMap[builtins.str, HParamsPluginData.Value]
        def __init__(
            self,
            *,
            hparams: Mapping[builtins.str, HParamsPluginData.Value] | None = ...,
        ) -> None: ...
    version: builtins.int
    experiment: builtins.bytes
    session_start_info: HParamsPluginData.SessionStartInfo
    session_end_info: builtins.bytes
    def __init__(
        self,
        *,
        version: builtins.int | None = ...,
        experiment: builtins.bytes | None = ...,
        session_start_info: HParamsPluginData.SessionStartInfo | Mapping[builtins.str, builtins.object] | None = ...,
        session_end_info: builtins.bytes | None = ...,
    ) -> None: ...

class Example(Message):
    features: Features
    def __init__(
        self,
        *,
        features: Features | Mapping[builtins.str, builtins.object] | None = ...,
    ) -> None: ...

class Features(Message):
    feature: containers.MessageMap[builtins.str, Feature]
    def __init__(
        self,
        *,
        feature: Mapping[builtins.str, Feature] | None = ...,
    ) -> None: ...

class Feature(Message):
    bytes_list: BytesList
    float_list: FloatList
    int64_list: Int64List
    def __init__(
        self,
        *,
        bytes_list: BytesList | Mapping[builtins.str, builtins.object] | None = ...,
        float_list: FloatList | Mapping[builtins.str, builtins.object] | None = ...,
        int64_list: Int64List | Mapping[builtins.str, builtins.object] | None = ...,
    ) -> None: ...

class BytesList(Message):
    value: containers.RepeatedScalarFieldContainer[builtins.bytes]
    def __init__(
        self,
        *,
        value: Iterable[builtins.bytes] | None = ...,
    ) -> None: ...

class FloatList(Message):
    value: containers.RepeatedScalarFieldContainer[builtins.float]
    def __init__(
        self,
        *,
        value: Iterable[builtins.float] | None = ...,
    ) -> None: ...

class Int64List(Message):
    value: containers.RepeatedScalarFieldContainer[builtins.int]
    def __init__(
        self,
        *,
        value: Iterable[builtins.int] | None = ...,
    ) -> None: ...

class AttrValue(Message):
    class ListValue(Message):
        s: containers.RepeatedScalarFieldContainer[builtins.bytes]
        i: containers.RepeatedScalarFieldContainer[builtins.int]
        f: containers.RepeatedScalarFieldContainer[builtins.float]
        b: containers.RepeatedScalarFieldContainer[builtins.bool]
        type: containers.RepeatedScalarFieldContainer[builtins.int]
        shape: containers.RepeatedCompositeFieldContainer[TensorShapeProto]
        tensor: containers.RepeatedCompositeFieldContainer[TensorProto]
        func: containers.RepeatedCompositeFieldContainer[NameAttrList]
        def __init__(
            self,
            *,
            s: Iterable[builtins.bytes] | None = ...,
            i: Iterable[builtins.int] | None = ...,
            f: Iterable[builtins.float] | None = ...,
            b: Iterable[builtins.bool] | None = ...,
            type: Iterable[builtins.int | builtins.str] | None = ...,
            shape: Iterable[TensorShapeProto | Mapping[builtins.str, builtins.object]] | None = ...,
            tensor: Iterable[TensorProto | Mapping[builtins.str, builtins.object]] | None = ...,
            func: Iterable[NameAttrList | Mapping[builtins.str, builtins.object]] | None = ...,
        ) -> None: ...
    list: AttrValue.ListValue
    s: builtins.bytes
    i: builtins.int
    f: builtins.float
    b: builtins.bool
    type: builtins.int
    shape: TensorShapeProto
    tensor: TensorProto
    placeholder: builtins.str
    func: NameAttrList
    def __init__(
        self,
        *,
        list: AttrValue.ListValue | Mapping[builtins.str, builtins.object] | None = ...,
        s: builtins.bytes | None = ...,
        i: builtins.int | None = ...,
        f: builtins.float | None = ...,
        b: builtins.bool | None = ...,
        type: builtins.int | builtins.str | None = ...,
        shape: TensorShapeProto | Mapping[builtins.str, builtins.object] | None = ...,
        tensor: TensorProto | Mapping[builtins.str, builtins.object] | None = ...,
        placeholder: builtins.str | None = ...,
        func: NameAttrList | Mapping[builtins.str, builtins.object] | None = ...,
    ) -> None: ...

class NameAttrList(Message):
    name: builtins.str
    attr: containers.MessageMap[builtins.str, AttrValue]
    def __init__(
        self,
        *,
        name: builtins.str | None = ...,
        attr: Mapping[builtins.str, AttrValue] | None = ...,
    ) -> None: ...

class KernelDef(Message):
    class AttrConstraint(Message):
        name: builtins.str
        allowed_values: AttrValue
        def __init__(
            self,
            *,
            name: builtins.str | None = ...,
            allowed_values: AttrValue | Mapping[builtins.str, builtins.object] | None = ...,
        ) -> None: ...
    op: builtins.str
    device_type: builtins.str
    constraint: containers.RepeatedCompositeFieldContainer[KernelDef.AttrConstraint]
    host_memory_arg: containers.RepeatedScalarFieldContainer[builtins.str]
    label: builtins.str
    priority: builtins.int
    def __init__(
        self,
        *,
        op: builtins.str | None = ...,
        device_type: builtins.str | None = ...,
        constraint: Iterable[KernelDef.AttrConstraint | Mapping[builtins.str, builtins.object]] | None = ...,
        host_memory_arg: Iterable[builtins.str] | None = ...,
        label: builtins.str | None = ...,
        priority: builtins.int | None = ...,
    ) -> None: ...

class KernelList(Message):
    kernel: containers.RepeatedCompositeFieldContainer[KernelDef]
    def __init__(
        self,
        *,
        kernel: Iterable[KernelDef | Mapping[builtins.str, builtins.object]] | None = ...,
    ) -> None: ...

class NodeDef(Message):
    name: builtins.str
    op: builtins.str
    input: containers.RepeatedScalarFieldContainer[builtins.str]
    device: builtins.str
    attr: containers.MessageMap[builtins.str, AttrValue]
    def __init__(
        self,
        *,
        name: builtins.str | None = ...,
        op: builtins.str | None = ...,
        input: Iterable[builtins.str] | None = ...,
        device: builtins.str | None = ...,
        attr: Mapping[builtins.str, AttrValue] | None = ...,
    ) -> None: ...

class OpDef(Message):
    class ArgDef(Message):
        name: builtins.str
        type: builtins.int
        type_attr: builtins.str
        number_attr: builtins.str
        type_list_attr: builtins.str
        is_ref: builtins.bool
        def __init__(
            self,
            *,
            name: builtins.str | None = ...,
            type: builtins.int | builtins.str | None = ...,
            type_attr: builtins.str | None = ...,
            number_attr: builtins.str | None = ...,
            type_list_attr: builtins.str | None = ...,
            is_ref: builtins.bool | None = ...,
        ) -> None: ...
    class AttrDef(Message):
        name: builtins.str
        type: builtins.str
        default_value: AttrValue
        has_minimum: builtins.bool
        minimum: builtins.int
        allowed_values: AttrValue
        def __init__(
            self,
            *,
            name: builtins.str | None = ...,
            type: builtins.str | None = ...,
            default_value: AttrValue | Mapping[builtins.str, builtins.object] | None = ...,
            has_minimum: builtins.bool | None = ...,
            minimum: builtins.int | None = ...,
            allowed_values: AttrValue | Mapping[builtins.str, builtins.object] | None = ...,
        ) -> None: ...
    name: builtins.str
    input_arg: containers.RepeatedCompositeFieldContainer[OpDef.ArgDef]
    output_arg: containers.RepeatedCompositeFieldContainer[OpDef.ArgDef]
    attr: containers.RepeatedCompositeFieldContainer[OpDef.AttrDef]
    is_stateful: builtins.bool
    def __init__(
        self,
        *,
        name: builtins.str | None = ...,
        input_arg: Iterable[OpDef.ArgDef | Mapping[builtins.str, builtins.object]] | None = ...,
        output_arg: Iterable[OpDef.ArgDef | Mapping[builtins.str, builtins.object]] | None = ...,
        attr: Iterable[OpDef.AttrDef | Mapping[builtins.str, builtins.object]] | None = ...,
        is_stateful: builtins.bool | None = ...,
    ) -> None: ...

class OpList(Message):
    op: containers.RepeatedCompositeFieldContainer[OpDef]
    def __init__(
        self,
        *,
        op: Iterable[OpDef | Mapping[builtins.str, builtins.object]] | None = ...,
    ) -> None: ...

class FunctionDef(Message):
    signature: OpDef
    node_def: containers.RepeatedCompositeFieldContainer[NodeDef]
    ret: containers.ScalarMap[builtins.str, builtins.str]
    attr: containers.MessageMap[builtins.str, AttrValue]
    control_ret: containers.ScalarMap[builtins.str, builtins.str]
    def __init__(
        self,
        *,
        signature: OpDef | Mapping[builtins.str, builtins.object] | None = ...,
        node_def: Iterable[NodeDef | Mapping[builtins.str, builtins.object]] | None = ...,
        ret: Mapping[builtins.str, builtins.str] | None = ...,
        attr: Mapping[builtins.str, AttrValue] | None = ...,
        control_ret: Mapping[builtins.str, builtins.str] | None = ...,
    ) -> None: ...

class FunctionDefLibrary(Message):
    function: containers.RepeatedCompositeFieldContainer[FunctionDef]
    def __init__(
        self,
        *,
        function: Iterable[FunctionDef | Mapping[builtins.str, builtins.object]] | None = ...,
    ) -> None: ...

class GraphDef(Message):
    class Versions(Message):
        producer: builtins.int
        min_consumer: builtins.int
        bad_consumers: containers.RepeatedScalarFieldContainer[builtins.int]
        def __init__(
            self,
            *,
            producer: builtins.int | None = ...,
            min_consumer: builtins.int | None = ...,
            bad_consumers: Iterable[builtins.int] | None = ...,
        ) -> None: ...
    node: containers.RepeatedCompositeFieldContainer[NodeDef]
    library: FunctionDefLibrary
    versions: GraphDef.Versions
    def __init__(
        self,
        *,
        node: Iterable[NodeDef | Mapping[builtins.str, builtins.object]] | None = ...,
        library: FunctionDefLibrary | Mapping[builtins.str, builtins.object] | None = ...,
        versions: GraphDef.Versions | Mapping[builtins.str, builtins.object] | None = ...,
    ) -> None: ...

class SavedModel(Message):
    saved_model_schema_version: builtins.int
    meta_graphs: containers.RepeatedCompositeFieldContainer[MetaGraphDef]
    def __init__(
        self,
        *,
        saved_model_schema_version: builtins.int | None = ...,
        meta_graphs: Iterable[MetaGraphDef | Mapping[builtins.str, builtins.object]] | None = ...,
    ) -> None: ...

class SaverDef(Message):
    restore_op_name: builtins.str
    def __init__(
        self,
        *,
        restore_op_name: builtins.str | None = ...,
    ) -> None: ...

class MetaGraphDef(Message):
    class MetaInfoDef(Message):
        stripped_op_list: OpList
        tags: containers.RepeatedScalarFieldContainer[builtins.str]
        tensorflow_version: builtins.str
        def __init__(
            self,
            *,
            stripped_op_list: OpList | Mapping[builtins.str, builtins.object] | None = ...,
            tags: Iterable[builtins.str] | None = ...,
            tensorflow_version: builtins.str | None = ...,
        ) -> None: ...
    meta_info_def: MetaGraphDef.MetaInfoDef
    graph_def: GraphDef
    saver_def: SaverDef
    collection_def: containers.MessageMap[builtins.str, CollectionDef]
    signature_def: containers.MessageMap[builtins.str, SignatureDef]
    asset_file_def: containers.RepeatedCompositeFieldContainer[AssetFileDef]
    def __init__(
        self,
        *,
        meta_info_def: MetaGraphDef.MetaInfoDef | Mapping[builtins.str, builtins.object] | None = ...,
        graph_def: GraphDef | Mapping[builtins.str, builtins.object] | None = ...,
        saver_def: SaverDef | Mapping[builtins.str, builtins.object] | None = ...,
        collection_def: Mapping[builtins.str, CollectionDef] | None = ...,
        signature_def: Mapping[builtins.str, SignatureDef] | None = ...,
        asset_file_def: Iterable[AssetFileDef | Mapping[builtins.str, builtins.object]] | None = ...,
    ) -> None: ...

class CollectionDef(Message):
    class AnyList(Message):
        value: containers.RepeatedCompositeFieldContainer[Any]
        def __init__(
            self,
            *,
            value: Iterable[Any | Mapping[builtins.str, builtins.object]] | None = ...,
        ) -> None: ...
    any_list: CollectionDef.AnyList
    def __init__(
        self,
        *,
        any_list: CollectionDef.AnyList | Mapping[builtins.str, builtins.object] | None = ...,
    ) -> None: ...

class AssetFileDef(Message):
    tensor_info: TensorInfo
    filename: builtins.str
    def __init__(
        self,
        *,
        tensor_info: TensorInfo | Mapping[builtins.str, builtins.object] | None = ...,
        filename: builtins.str | None = ...,
    ) -> None: ...

class SignatureDef(Message):
    inputs: containers.MessageMap[builtins.str, TensorInfo]
    outputs: containers.MessageMap[builtins.str, TensorInfo]
    method_name: builtins.str
    defaults: containers.MessageMap[builtins.str, TensorProto]
    def __init__(
        self,
        *,
        inputs: Mapping[builtins.str, TensorInfo] | None = ...,
        outputs: Mapping[builtins.str, TensorInfo] | None = ...,
        method_name: builtins.str | None = ...,
        defaults: Mapping[builtins.str, TensorProto] | None = ...,
    ) -> None: ...

class TensorInfo(Message):
    class CooSparse(Message):
        values_tensor_name: builtins.str
        indices_tensor_name: builtins.str
        dense_shape_tensor_name: builtins.str
        def __init__(
            self,
            *,
            values_tensor_name: builtins.str | None = ...,
            indices_tensor_name: builtins.str | None = ...,
            dense_shape_tensor_name: builtins.str | None = ...,
        ) -> None: ...
    class CompositeTensor(Message):
        type_spec: TypeSpecProto
        components: containers.RepeatedCompositeFieldContainer[TensorInfo]
        def __init__(
            self,
            *,
            type_spec: TypeSpecProto | Mapping[builtins.str, builtins.object] | None = ...,
            components: Iterable[TensorInfo | Mapping[builtins.str, builtins.object]] | None = ...,
        ) -> None: ...
    name: builtins.str
    coo_sparse: TensorInfo.CooSparse
    composite_tensor: TensorInfo.CompositeTensor
    dtype: builtins.int
    tensor_shape: TensorShapeProto
    def __init__(
        self,
        *,
        name: builtins.str | None = ...,
        coo_sparse: TensorInfo.CooSparse | Mapping[builtins.str, builtins.object] | None = ...,
        composite_tensor: TensorInfo.CompositeTensor | Mapping[builtins.str, builtins.object] | None = ...,
        dtype: builtins.int | builtins.str | None = ...,
        tensor_shape: TensorShapeProto | Mapping[builtins.str, builtins.object] | None = ...,
    ) -> None: ...

class TypeSpecProto(Message):
    type_spec_class: builtins.int
    type_state: StructuredValue
    def __init__(
        self,
        *,
        type_spec_class: builtins.int | builtins.str | None = ...,
        type_state: StructuredValue | Mapping[builtins.str, builtins.object] | None = ...,
    ) -> None: ...

class StructuredValue(Message):
    tensor_shape_value: TensorShapeProto
    tensor_dtype_value: builtins.int
    tuple_value: TupleValue
    def __init__(
        self,
        *,
        tensor_shape_value: TensorShapeProto | Mapping[builtins.str, builtins.object] | None = ...,
        tensor_dtype_value: builtins.int | builtins.str | None = ...,
        tuple_value: TupleValue | Mapping[builtins.str, builtins.object] | None = ...,
    ) -> None: ...

class TupleValue(Message):
    values: containers.RepeatedCompositeFieldContainer[StructuredValue]
    def __init__(
        self,
        *,
        values: Iterable[StructuredValue | Mapping[builtins.str, builtins.object]] | None = ...,
    ) -> None: ...

class ModelSpec(Message):
    class Version(Message):
        value: builtins.int
        def __init__(
            self,
            *,
            value: builtins.int | None = ...,
        ) -> None: ...
    name: builtins.str
    version: ModelSpec.Version
    version_label: builtins.str
    signature_name: builtins.str
    def __init__(
        self,
        *,
        name: builtins.str | None = ...,
        version: ModelSpec.Version | Mapping[builtins.str, builtins.object] | None = ...,
        version_label: builtins.str | None = ...,
        signature_name: builtins.str | None = ...,
    ) -> None: ...

class GetModelMetadataRequest(Message):
    model_spec: ModelSpec
    metadata_field: containers.RepeatedScalarFieldContainer[builtins.str]
    def __init__(
        self,
        *,
        model_spec: ModelSpec | Mapping[builtins.str, builtins.object] | None = ...,
        metadata_field: Iterable[builtins.str] | None = ...,
    ) -> None: ...

class GetModelMetadataResponse(Message):
    model_spec: ModelSpec
    metadata: containers.MessageMap[builtins.str, Any]
    def __init__(
        self,
        *,
        model_spec: ModelSpec | Mapping[builtins.str, builtins.object] | None = ...,
        metadata: Mapping[builtins.str, Any] | None = ...,
    ) -> None: ...

class SignatureDefMap(Message):
    signature_def: containers.MessageMap[builtins.str, SignatureDef]
    def __init__(
        self,
        *,
        signature_def: Mapping[builtins.str, SignatureDef] | None = ...,
    ) -> None: ...

class GetModelStatusRequest(Message):
    model_spec: ModelSpec
    def __init__(
        self,
        *,
        model_spec: ModelSpec | Mapping[builtins.str, builtins.object] | None = ...,
    ) -> None: ...

class GetModelStatusResponse(Message):
    model_version_status: containers.RepeatedCompositeFieldContainer[ModelVersionStatus]
    def __init__(
        self,
        *,
        model_version_status: Iterable[ModelVersionStatus | Mapping[builtins.str, builtins.object]] | None = ...,
    ) -> None: ...

class ModelVersionStatus(Message):
    class Status(Message):
        error_code: builtins.int
        error_message: builtins.str
        def __init__(
            self,
            *,
            error_code: builtins.int | None = ...,
            error_message: builtins.str | None = ...,
        ) -> None: ...
    version: builtins.int
    state: builtins.int
    status: ModelVersionStatus.Status
    def __init__(
        self,
        *,
        version: builtins.int | None = ...,
        state: builtins.int | None = ...,
        status: ModelVersionStatus.Status | Mapping[builtins.str, builtins.object] | None = ...,
    ) -> None: ...

class PredictionLog(Message):
    log_metadata: builtins.bytes
    classify_log: builtins.bytes
    regress_log: builtins.bytes
    multi_inference_log: builtins.bytes
    session_run_log: builtins.bytes
    predict_log: PredictLog
    predict_streamed_log: builtins.bytes
    def __init__(
        self,
        *,
        log_metadata: builtins.bytes | None = ...,
        classify_log: builtins.bytes | None = ...,
        regress_log: builtins.bytes | None = ...,
        multi_inference_log: builtins.bytes | None = ...,
        session_run_log: builtins.bytes | None = ...,
        predict_log: PredictLog | Mapping[builtins.str, builtins.object] | None = ...,
        predict_streamed_log: builtins.bytes | None = ...,
    ) -> None: ...

class PredictLog(Message):
    request: builtins.bytes
    response: builtins.bytes
    def __init__(
        self,
        *,
        request: builtins.bytes | None = ...,
        response: builtins.bytes | None = ...,
    ) -> None: ...
