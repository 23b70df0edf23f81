//! The ports for messages. They are taken at the start, and served once the node can.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::net::UdpSocket;
use tokio::sync::Semaphore;

use crate::broker::Broker;
use crate::frontend::transport::{Ports, Transport};
use crate::frontend::{amqp, coap, mqtt, web};
use crate::settings::Settings;

pub struct Listeners {
    amqp: Ports,
    mqtt: Ports,
    web: Ports,
    coap: Option<UdpSocket>,
    /// The sockets that all of them may have open together.
    slots: Arc<Semaphore>,
}

impl Listeners {
    pub async fn bind(transport: &Arc<Transport>, settings: &Settings, max_sockets: usize) -> Result<Self> {
        let coap = match SocketAddr::new(settings.bind, settings.coap_port) {
            address if address.port() == 0 => None,
            address => Some(UdpSocket::bind(address).await.context(format!("cannot listen for CoAP on {address}"))?),
        };
        Ok(Self {
            amqp: transport.bind(settings, ["amqp", "amqp/ssl"])?,
            mqtt: transport.bind(settings, ["mqtt", "mqtt/ssl"])?,
            web: transport.bind(settings, ["http/web-mqtt", "https/web-mqtt"])?,
            coap,
            slots: Semaphore::new(max_sockets).into(),
        })
    }

    /// Listens at once, and serves for as long as the future runs.
    pub fn serve(self, broker: &Arc<Broker>) -> Result<impl Future<Output = ()> + use<>> {
        let [for_amqp, for_mqtt, for_web, for_coap] = [(); 4].map(|()| broker.clone());
        let amqp = self.amqp.serve(self.slots.clone(), move |arrival| amqp::converse(arrival, for_amqp.clone()))?;
        let mqtt = self.mqtt.serve(self.slots.clone(), move |arrival| mqtt::converse(arrival, for_mqtt.clone()))?;
        let web = self.web.serve(self.slots, move |arrival| web::converse(arrival, for_web.clone()))?;
        let coap = futures_util::future::OptionFuture::from(self.coap.map(|socket| coap::serve(socket, for_coap)));
        Ok(async move { _ = tokio::join!(amqp, mqtt, web, coap) })
    }
}
