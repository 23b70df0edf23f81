//! Whatever decodes as a frame or a method is encoded back to the same.
#![no_main]

use leveret::frontend::amqp091::codec::{ContentHeader, Frame, Method};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut rest, mut written) = (bytes, Vec::new());
    while let Ok(Some(frame)) = Frame::split(&mut rest, 4096) {
        frame.write(&mut written);
    }
    assert_eq!(written, bytes[..bytes.len() - rest.len()]);

    _ = ContentHeader::decode(bytes);
    if let Ok(method) = Method::decode(bytes) {
        let mut encoded = Vec::new();
        method.encode(&mut encoded);
        assert_eq!(Method::decode(&encoded), Ok(method));
    }
});
