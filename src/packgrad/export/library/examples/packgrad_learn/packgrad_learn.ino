// Written by packgrad. Delete this line to keep your changes when you export again.
// Open the serial monitor, and send:
//   a digit  to record a sample and learn it as that class. For a detector, 0 says that it is normal
//   p        to record a sample and predict its class, or whether it is an anomaly
//   s        to save what has been learned
#include <packgrad_model.h>

const unsigned long MILLISECONDS_PER_READING = 10;

packgrad_reading sample[PACKGRAD_INPUT_SIZE];
float scores[PACKGRAD_OUTPUT_SIZE];

// Put your sensor here, in the units and the order that the model was trained on.
void collect() {
  for (int i = 0; i < PACKGRAD_INPUT_SIZE; i++) {
    sample[i] = analogRead(A0);
    delay(MILLISECONDS_PER_READING);
  }
}

bool succeeded(int status) {
  if (status != PACKGRAD_OK) {
    Serial.print("error ");
    Serial.println(status);
  }
  return status == PACKGRAD_OK;
}

#if PACKGRAD_TEACHES
const int LABELS = PACKGRAD_LABELS;

void learn(int label) {
  if (succeeded(packgrad_teach(sample, label))) Serial.println("taught");
}
#else
const int LABELS = PACKGRAD_OUTPUT_SIZE;

void learn(int label) {
  float loss;
  for (int i = 0; i < PACKGRAD_OUTPUT_SIZE; i++) scores[i] = i == label;
  if (!succeeded(packgrad_learn(sample, scores, PACKGRAD_LEARNING_RATE, &loss))) return;
  Serial.print("loss ");
  Serial.println(loss);
}
#endif

#if PACKGRAD_TEACHES && PACKGRAD_DETECTS
void predict() {
  float score;
  if (!packgrad_is_ready()) {
    Serial.println("not ready: teach more normal samples");
  } else if (succeeded(packgrad_score(sample, &score))) {
    Serial.print(score > packgrad_threshold() ? "anomaly, score " : "normal, score ");
    Serial.println(score);
  }
}
#else
void predict() {
  if (!succeeded(packgrad_predict(sample, scores))) return;
  int best = 0;
  for (int i = 1; i < PACKGRAD_OUTPUT_SIZE; i++)
    if (scores[i] > scores[best]) best = i;
  Serial.print("class ");
  Serial.println(best);
}
#endif

int print_in_hex(void *, const void *bytes, size_t count) {
  for (size_t i = 0; i < count; i++) {
    const uint8_t value = static_cast<const uint8_t *>(bytes)[i];
    Serial.print("0123456789abcdef"[value / 16]);
    Serial.print("0123456789abcdef"[value % 16]);
  }
  return 0;
}

// Every board has a serial port, so the state goes there, for pg.import_c. To keep it over a restart,
// give packgrad_store.h your flash, call packgrad_store_save here and packgrad_store_load in setup.
void save() {
  const int status = packgrad_save(print_in_hex, NULL);
  Serial.println("");
  succeeded(status);
}

void setup() { Serial.begin(115200); }

void loop() {
  const int key = Serial.read();
  if (key >= '0' && key <= '9' && key - '0' < LABELS) {
    collect();
    learn(key - '0');
  } else if (key == 'p') {
    collect();
    predict();
  } else if (key == 's') {
    save();
  }
}
