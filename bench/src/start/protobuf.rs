//! The usual way to start a pod: download protobuf + zstd, and fill a hash map.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Instant;
use std::{env, fs, mem};

use anyhow::{Context, Result, ensure};
use hashbrown::HashMap;
use prost::Message;
use tablecast_testbed::{Minio, output_of};
use tempfile::TempDir;

use crate::snapshot::{peers::write_protobuf, stage::Stage};

const BUFFER_BYTES: usize = 256 << 10;

#[derive(Message)]
struct Product {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    sku: String,
    #[prost(string, tag = "3")]
    title: String,
    #[prost(int64, tag = "4")]
    price: i64,
    #[prost(int32, tag = "5")]
    category_id: i32,
    #[prost(int32, tag = "6")]
    stock: i32,
    #[prost(bool, tag = "7")]
    is_active: bool,
    #[prost(int64, tag = "8")]
    updated_at: i64,
}

/// An object in MinIO that holds `products`.
pub struct Peer {
    address: String,
    rows: u64,
}

impl Peer {
    pub fn upload(stage: &Stage) -> Result<Self> {
        let (directory, view) = (TempDir::new()?, stage.pull()?);
        let table = view.table("products")?;
        write_protobuf(table, fs::File::create(directory.path().join("products"))?)?;
        let address = stage.minio().context("no MinIO")?.endpoint().replace("http://", "");
        let (user, secret, bucket) = (Minio::ACCESS_KEY, Minio::SECRET_KEY, Minio::BUCKET);
        for action in ["cp products", "anonymous set download"] {
            let mut client = Command::new(Minio::install_client()?);
            client.current_dir(&directory).env_clear().env("HOME", directory.path());
            client.env("MINIO_UPDATE", "off");
            client.env("MC_HOST_store", format!("http://{user}:{secret}@{address}"));
            client.args(["--config-dir", "client"]).args(action.split(' '));
            output_of(client.arg(format!("store/{bucket}/products")))?;
        }
        Ok(Self { address, rows: table.row_count()? })
    }

    /// Loads in a new process, as a pod does: this one's heap has its pages already.
    pub fn seconds(&self) -> Result<f64> {
        let mut process = Command::new(env::current_exe()?);
        process.args(["start", "--peer-of", &self.address, "--rows", &self.rows.to_string()]);
        Ok(output_of(&mut process)?.trim().parse()?)
    }
}

/// Decodes while it downloads, into a map that never has to grow, and prints the seconds.
pub fn load(address: &str, rows: u32) -> Result<()> {
    let started = Instant::now();
    let mut socket = TcpStream::connect(address)?;
    write!(socket, "GET /{}/products HTTP/1.0\r\nHost: {address}\r\n\r\n", Minio::BUCKET)?;
    let mut response = BufReader::with_capacity(BUFFER_BYTES, socket);
    let head = response.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head: Vec<_> = head.collect();
    ensure!(head.first().is_some_and(|status| status.contains(" 200 ")), "{head:?}");

    let mut stream = zstd::Decoder::with_buffer(response)?;
    let (mut products, mut buffer) = (HashMap::with_capacity(rows as usize), Vec::new());
    while stream.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut buffer)? > 0 {
        let mut rest = &buffer[..];
        while let Some(message) = take_message(&mut rest) {
            let product = Product::decode(message)?;
            products.insert(product.id, product);
        }
        buffer.drain(..buffer.len() - rest.len());
    }
    ensure!(products.len() == rows as usize && products.contains_key(&1), "rows are missing");
    println!("{}", started.elapsed().as_secs_f64());
    mem::forget(products);
    Ok(())
}

/// The next message, if all of it is there.
fn take_message<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let mut rest = *input;
    let length = prost::decode_length_delimiter(&mut rest).ok()?;
    let message = rest.split_off(..length)?;
    *input = rest;
    Some(message)
}
