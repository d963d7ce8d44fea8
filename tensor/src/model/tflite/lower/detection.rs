//! The custom operator that ends an SSD detector.

use super::{Entry, Lowered, NONE, Site, entry, prepare, product};
use crate::ir::layer::{Encoding, Layer, Operation};
use crate::model::error::malformed;
use crate::model::tflite::{Result, flexbuffer};
use crate::{DType, Tensor};

pub(super) const OPERATORS: &[Entry] =
    &[entry("TFLite_Detection_PostProcess", NONE, 3..=3, detect)];

/// The inputs are each box's offset from its anchor, its scores, and the anchors. An offset or an anchor is a
/// centre and then a size. The outputs are the best boxes' corners, their classes, their scores, and their number.
fn detect(site: &Site<'_>) -> Result<Lowered> {
    site.require(3, &[DType::F32])?;
    let real = |key| flexbuffer::number(site.custom, key).map(|number| number as f32);
    let (most, classes) = (site.length("max_detections", 1)?, site.length("num_classes", 1)?);
    site.refuse(
        site.length("max_classes_per_detection", 1)? > 1,
        "several classes for a detection",
    );
    let per_class = match flexbuffer::find(site.custom, "use_regular_nms") {
        None | Some(0.0) => 0,
        _ => flexbuffer::find(site.custom, "detections_per_class")
            .map_or(100, |it| it.max(1.0) as usize)
            .min(most),
    };
    let (least_score, most_overlap) = (real("nms_score_threshold")?, real("nms_iou_threshold")?);
    let scales = [real("y_scale")?, real("x_scale")?, real("h_scale")?, real("w_scale")?];
    let (offsets, [batch, boxes, columns]) =
        (site.inputs[0].sizes::<3>()?, site.inputs[1].sizes()?);
    if batch != 1
        || offsets[..2] != [1, boxes]
        || offsets[2] < 4
        || site.inputs[2].sizes()? != [boxes, 4]
        || columns < classes
    {
        return malformed("its boxes, scores and anchors do not fit each other");
    }
    let float = Encoding::plain(DType::F32);
    let layer = Layer::new(
        Operation::Suppress { least_score, most_overlap, per_class },
        &[float; 2],
        float,
    );
    let layer = prepare(layer, &[], [1, most, 7])?;
    let lowered = Lowered::several(0..3, move |x| {
        let offsets =
            x[0].index((0, .., ..4)) / Tensor::new(scales).cast(x[0].dtype().unwrap_or(DType::F32));
        let sizes = x[2].slice(2.., 1);
        let centres = offsets.slice(..2, 1) * &sizes + x[2].slice(..2, 1);
        let halves = offsets.slice(2.., 1).exp() * sizes * 0.5;
        let corners = Tensor::concat(&[&centres - &halves, centres + halves], 1);
        // A first column of scores may be the background's.
        let found = layer.apply(&[corners, x[1].slice(columns - classes.., 2)]);
        let field = |k: usize| found.index((.., .., k));
        vec![found.slice(..4, 2), field(4), field(5), field(6).sum(1)]
    });
    Ok(Lowered { visits: product([most, boxes, classes + most]), ..lowered })
}
